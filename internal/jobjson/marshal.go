package jobjson

import (
	"encoding/json"
	"errors"
	"reflect"
	"unicode/utf8"
)

var errInvalidUTF8 = errors.New("a string is not valid UTF-8; use []byte for binary data")

// Marshal is json.Marshal, but refuses the invalid UTF-8 that it would replace or pass on.
func Marshal(v any) (json.RawMessage, error) {
	encoded, err := json.Marshal(v)
	if err != nil {
		return nil, err
	}
	// json.Marshal writes this escape for an invalid byte. JSON that v carries
	// ready-made may hold it too, so only a look at v settles it.
	suspect := indexEscape(encoded, `\ufffd`) >= 0
	if !utf8.Valid(encoded) || suspect && hasInvalidString(reflect.ValueOf(v), map[reference]bool{}) {
		return nil, errInvalidUTF8
	}
	return encoded, nil
}

// A reference identifies a pointer, map or slice, so that a cycle is followed once.
type reference struct {
	typ     reflect.Type
	address uintptr
	length  int
}

func hasInvalidString(v reflect.Value, seen map[reference]bool) bool {
	if kind := v.Kind(); kind == reflect.Pointer || kind == reflect.Map || kind == reflect.Slice {
		ref := reference{typ: v.Type(), address: v.Pointer()}
		if kind == reflect.Slice {
			ref.length = v.Len()
		}
		if seen[ref] {
			return false
		}
		seen[ref] = true
	}
	switch v.Kind() {
	case reflect.String:
		return !utf8.ValidString(v.String())
	case reflect.Pointer, reflect.Interface:
		return hasInvalidString(v.Elem(), seen)
	case reflect.Slice, reflect.Array:
		for i := range v.Len() {
			if hasInvalidString(v.Index(i), seen) {
				return true
			}
		}
	case reflect.Map:
		for entry := v.MapRange(); entry.Next(); {
			if hasInvalidString(entry.Key(), seen) || hasInvalidString(entry.Value(), seen) {
				return true
			}
		}
	case reflect.Struct:
		for field, value := range v.Fields() {
			encoded := (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-"
			if encoded && hasInvalidString(value, seen) {
				return true
			}
		}
	}
	return false
}
