package canon

import (
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxShownSteps cuts the path of a cycle short.
const maxShownSteps = 16

// Marshal is json.Marshal with two differences. It also refuses what that would
// lose in silence: a string that isn't UTF-8, and a struct whose fields are all
// unexported. And its error names the path of the part that JSON can't hold.
func Marshal(v any) ([]byte, error) {
	data, err := json.Marshal(v)
	in := inspector{failed: err != nil}
	if cause := in.inspect(reflect.ValueOf(v), 0); cause != nil {
		slices.Reverse(in.path)
		path := strings.Join(in.path[:min(len(in.path), maxShownSteps)], ".")
		if path == "" {
			return nil, fmt.Errorf("JSON can't hold the value: %w", cause)
		}
		return nil, fmt.Errorf("JSON can't hold the part at %q: %w", path, cause)
	}
	return data, err
}

// An inspector walks a value as encoding/json does.
type inspector struct {
	// failed says that json.Marshal did, so each leaf is tried by itself.
	failed bool
	// path leads to the part at fault, last step first.
	path []string
}

var (
	errNotUTF8 = errors.New("the string is not UTF-8; use []byte")
	errCycle   = errors.New("it refers to itself, or is nested too deeply")
)

func (in *inspector) inspect(v reflect.Value, depth int) error {
	switch {
	case !v.IsValid():
		return nil
	case depth > MaxDepth:
		return errCycle
	case v.CanAddr() && marshalsItself(v.Addr().Type()):
		return in.leaf(v.Addr())
	case marshalsItself(v.Type()):
		return in.leaf(v)
	}
	switch v.Kind() {
	case reflect.Pointer, reflect.Interface:
		return in.inspect(v.Elem(), depth+1)
	case reflect.Struct:
		visible, err := in.fields(v, depth)
		if visible == 0 && v.Type().Size() > 0 {
			return fmt.Errorf(`%v has no exported field; export some, give it a MarshalJSON method or tag it json:"-"`, v.Type())
		}
		return err
	case reflect.Map:
		return in.entries(v, depth)
	case reflect.Slice, reflect.Array:
		return in.elements(v, depth)
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return errNotUTF8
		}
	}
	return in.leaf(v)
}

func marshalsItself(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func (in *inspector) leaf(v reflect.Value) error {
	if !in.failed || !v.CanInterface() {
		return nil
	}
	_, err := json.Marshal(v.Interface())
	return err
}

// fields also counts the fields that are exported, whatever their tags.
func (in *inspector) fields(v reflect.Value, depth int) (visible int, err error) {
	for field, value := range v.Fields() {
		tag := field.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		embedded := reflect.Indirect(value)
		switch {
		case tag == "-":
			visible++
		case field.Anonymous && name == "" && embedded.Kind() == reflect.Struct:
			if depth > MaxDepth {
				return 1, errCycle
			}
			promoted, err := in.fields(embedded, depth+1)
			if visible += promoted; err != nil {
				return visible, err
			}
		case field.IsExported() || field.Anonymous && field.Type.Kind() == reflect.Pointer:
			visible++
			if err := in.inspect(value, depth+1); err != nil {
				return visible, in.at(cmp.Or(name, field.Name), err)
			}
		}
	}
	return visible, nil
}

func (in *inspector) entries(v reflect.Value, depth int) error {
	for key, value := range v.Seq2() {
		err := in.inspect(value, depth+1)
		if err == nil && key.Kind() == reflect.String && !utf8.ValidString(key.String()) {
			err = errNotUTF8
		}
		if err != nil {
			return in.at(fmt.Sprint(key), err)
		}
	}
	// What is left to fail is the type of the keys.
	return in.leaf(reflect.Zero(v.Type()))
}

func (in *inspector) elements(v reflect.Value, depth int) error {
	if v.Type().Elem().Kind() == reflect.Uint8 {
		return nil
	}
	for i := range v.Len() {
		if err := in.inspect(v.Index(i), depth+1); err != nil {
			return in.at(strconv.Itoa(i), err)
		}
	}
	return nil
}

func (in *inspector) at(step string, err error) error {
	in.path = append(in.path, step)
	return err
}
