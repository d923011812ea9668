// Package result compares and renders what an operation returns, of any type.
package result

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/text"
)

// maxDepth stops the rendering of a value that leads back to itself.
const maxDepth = 8

// Of is the result of an operation that did not fail: nil for redis.Nil.
func Of(value any, err error) any {
	if errors.Is(err, redis.Nil) {
		return nil
	}
	return value
}

// Equal compares a declared result with a returned one. Numbers of any type
// compare by value, bytes as strings, and redis.Nil as nil.
func Equal(want, got any) bool {
	if reflect.DeepEqual(want, got) {
		return true
	}
	var a, b renderer
	return a.render(reflect.ValueOf(want), 0) == b.render(reflect.ValueOf(got), 0) && !a.partial && !b.partial
}

// Render is the whole of a value as stable text, with no addresses.
func Render(value any) string { return new(renderer).render(reflect.ValueOf(value), 0) }

// Short is Render, folded when long.
func Short(value any) string {
	const most = 200
	rendered := Render(value)
	if len(rendered) <= most {
		return rendered
	}
	return fmt.Sprintf("%s... (%d bytes)", text.Line(rendered[:most]), len(rendered))
}

// Refusing reports whether a result is one by which code commonly says no.
func Refusing(value any) bool {
	rendered := Render(value)
	return slices.Contains([]string{"nil", "false", "0", `""`, "[]"}, rendered) || strings.HasPrefix(rendered, "-")
}

type renderer struct{ partial bool }

func (r *renderer) render(v reflect.Value, depth int) string {
	switch kind := v.Kind(); {
	case !v.IsValid(), (kind == reflect.Pointer || kind == reflect.Interface) && v.IsNil():
		return "nil"
	case depth > maxDepth:
		r.partial = true
		return "..."
	case kind == reflect.Interface:
		return r.render(v.Elem(), depth)
	}
	if v.CanInterface() {
		switch value := v.Interface().(type) {
		case error:
			if errors.Is(value, redis.Nil) {
				return "nil"
			}
			return "error " + strconv.Quote(value.Error())
		case fmt.Stringer:
			r.partial = r.partial || v.Kind() == reflect.Struct || v.Kind() == reflect.Pointer
			return text.Line(value.String())
		}
	}
	return r.renderKind(v, depth+1)
}

func (r *renderer) renderKind(v reflect.Value, depth int) string {
	var parts []string
	switch kind := v.Kind(); {
	case v.CanInt(), v.CanUint(), kind == reflect.Bool:
		return fmt.Sprint(v)
	case v.CanFloat():
		return strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits())
	case kind == reflect.String:
		return strconv.Quote(v.String())
	case kind == reflect.Pointer:
		return r.render(v.Elem(), depth)
	case kind == reflect.Slice && v.Type().Elem().Kind() == reflect.Uint8:
		return strconv.Quote(string(v.Bytes()))
	case kind == reflect.Slice, kind == reflect.Array:
		for i := range v.Len() {
			parts = append(parts, r.render(v.Index(i), depth))
		}
		return "[" + strings.Join(parts, ", ") + "]"
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			parts = append(parts, r.render(key, depth)+": "+r.render(value, depth))
		}
		slices.Sort(parts)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			// What an unexported field points to, such as a client, is no part of the answer.
			field, value := v.Type().Field(i), v.Field(i)
			if !field.IsExported() && slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Interface, reflect.Struct}, value.Kind()) {
				r.partial = true
				continue
			}
			parts = append(parts, field.Name+": "+r.render(value, depth))
		}
	default:
		r.partial = true
		return v.Type().String()
	}
	return "{" + strings.Join(parts, ", ") + "}"
}
