package canon

import "encoding/binary"

func appendSized(dst, text []byte) []byte {
	return append(binary.AppendUvarint(dst, uint64(len(text))), text...)
}

// appendShort is append for a run that is usually short. It moves a block of a fixed size, which
// takes no call, so it may read into the capacity of run and write into that of dst.
func appendShort(dst, run []byte) []byte {
	const block = 16
	if len(run) <= block && cap(run) >= block && cap(dst)-len(dst) >= block {
		*(*[block]byte)(dst[len(dst):cap(dst)]) = [block]byte(run[:block])
		return dst[:len(dst)+len(run)]
	}
	return append(dst, run...)
}
