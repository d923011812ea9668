package text

import "reflect"

// Rewrite returns a deep copy of v in which every string, map keys included,
// has gone through f. Unexported fields and fields tagged `json:"-"` are kept
// as they are. v must hold no cycle.
func Rewrite[T any](v T, f func(string) string) T {
	rewrite(reflect.ValueOf(&v).Elem(), f)
	return v
}

// rewrite changes v, and first copies whatever v shares with the original.
func rewrite(v reflect.Value, f func(string) string) {
	rewritten := func(original reflect.Value) reflect.Value {
		clone := reflect.New(original.Type()).Elem()
		clone.Set(original)
		rewrite(clone, f)
		return clone
	}
	switch kind := v.Kind(); {
	case v.IsZero():
	case kind == reflect.String:
		v.SetString(f(v.String()))
	case kind == reflect.Pointer:
		v.Set(rewritten(v.Elem()).Addr())
	case kind == reflect.Interface:
		v.Set(rewritten(v.Elem()))
	case kind == reflect.Slice:
		v.Set(reflect.AppendSlice(reflect.MakeSlice(v.Type(), 0, v.Len()), v))
		for i := range v.Len() {
			rewrite(v.Index(i), f)
		}
	case kind == reflect.Map:
		clone := reflect.MakeMapWithSize(v.Type(), v.Len())
		for key, value := range v.Seq2() {
			clone.SetMapIndex(rewritten(key), rewritten(value))
		}
		v.Set(clone)
	case kind == reflect.Struct:
		for i := range v.NumField() {
			if field := v.Type().Field(i); field.IsExported() && field.Tag.Get("json") != "-" {
				rewrite(v.Field(i), f)
			}
		}
	}
}
