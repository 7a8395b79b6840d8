package onceguard

import (
	"bytes"
	"encoding/json"
	"errors"
	"reflect"
	"strings"
	"unicode/utf8"
)

type object = map[string]any

var errBrokenText = errors.New("it holds text that is not UTF-8")

// encode fails on a value that has no faithful JSON form, since two such values could share one text.
// If only its text is at fault, it also gives the JSON with that mended.
func encode(value any) (string, error) {
	var written strings.Builder
	encoder := json.NewEncoder(&written)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return "", err
	}
	text := strings.TrimSuffix(written.String(), "\n")
	// encoding/json writes this escape in place of each byte that is not UTF-8, and says nothing.
	if !utf8.ValidString(text) || strings.Contains(text, `\ufffd`) && holdsBrokenText(reflect.ValueOf(value)) {
		return strings.ToValidUTF8(text, "\uFFFD"), errBrokenText
	}
	return text, nil
}

// mustEncode is for values of our own making, whose text may be mended.
func mustEncode(value any) string {
	text, _ := json.Marshal(value)
	return string(text)
}

// holdsBrokenText looks only where encoding/json has looked, so it meets no cycle.
func holdsBrokenText(value reflect.Value) bool {
	if !value.IsValid() || value.Type().Implements(reflect.TypeFor[json.Marshaler]()) {
		return false
	}
	switch value.Kind() {
	case reflect.String:
		return !utf8.ValidString(value.String())
	case reflect.Pointer, reflect.Interface:
		return holdsBrokenText(value.Elem())
	case reflect.Slice, reflect.Array, reflect.Map:
		for key, element := range value.Seq2() {
			if holdsBrokenText(key) || holdsBrokenText(element) {
				return true
			}
		}
	case reflect.Struct:
		for field, member := range value.Fields() {
			if (field.IsExported() || field.Anonymous) && field.Tag.Get("json") != "-" && holdsBrokenText(member) {
				return true
			}
		}
	}
	return false
}

// decoder keeps every digit: a number whose place has no type becomes a json.Number.
func decoder(text []byte) *json.Decoder {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	return decoder
}

func decode(text string, into any) error { return decoder([]byte(text)).Decode(into) }
