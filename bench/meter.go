package main

import (
	"os"
	"runtime"
	"runtime/metrics"
	"runtime/pprof"
	"syscall"
	"time"
)

// A sample holds the figures of one run, by name.
type sample map[string]float64

// The figures that can stand for a case. A run may add others as details.
const (
	perSecond  = "per_second"
	p50        = "p50_ms"
	p99        = "p99_ms"
	allocs     = "allocs_per_message"
	peakMemory = "peak_mib"
	processor  = "cpu_us_per_message"
)

// A meter measures this process from start to stop.
type meter struct {
	began   time.Time
	before  usage
	busy    time.Duration
	peak    chan uint64
	stopped chan struct{}
	profile *os.File
}

type usage struct{ allocs, bytes uint64 }

// processorTime is what this process has used, in all its threads.
func processorTime() time.Duration {
	var used syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &used) // fails only for a wrong argument
	return time.Duration(used.Utime.Nano() + used.Stime.Nano())
}

func readUsage() usage {
	m := []metrics.Sample{
		{Name: "/gc/heap/allocs:objects"}, {Name: "/gc/heap/tiny/allocs:objects"},
		{Name: "/memory/classes/heap/objects:bytes"}, {Name: "/memory/classes/heap/stacks:bytes"},
	}
	metrics.Read(m)
	return usage{m[0].Value.Uint64() + m[1].Value.Uint64(), m[2].Value.Uint64() + m[3].Value.Uint64()}
}

// startMeter also writes a CPU profile, if given a path.
func startMeter(profile string) (m *meter, err error) {
	// Twice, to empty the sync.Pools that the last run filled.
	runtime.GC()
	runtime.GC()
	m = &meter{peak: make(chan uint64), stopped: make(chan struct{})}
	if profile != "" {
		if m.profile, err = os.Create(profile); err != nil {
			return nil, err
		}
		if err := pprof.StartCPUProfile(m.profile); err != nil {
			return nil, err
		}
	}
	m.before, m.busy = readUsage(), processorTime()
	go m.watchMemory()
	m.began = time.Now()
	return m, nil
}

func (m *meter) watchMemory() {
	ticker := time.NewTicker(10 * time.Millisecond)
	defer ticker.Stop()
	for peak := m.before.bytes; ; peak = max(peak, readUsage().bytes) {
		select {
		case <-ticker.C:
		case <-m.stopped:
			m.peak <- peak
			return
		}
	}
}

func (m *meter) stop(messages int, into sample) error {
	elapsed, after := time.Since(m.began), readUsage()
	close(m.stopped)
	into[perSecond] = float64(messages) / elapsed.Seconds()
	into[processor] = float64((processorTime() - m.busy).Microseconds()) / float64(messages)
	into[allocs] = float64(after.allocs-m.before.allocs) / float64(messages)
	into[peakMemory] = float64(max(<-m.peak, after.bytes)-m.before.bytes) / (1 << 20)
	if m.profile == nil {
		return nil
	}
	pprof.StopCPUProfile()
	return m.profile.Close()
}
