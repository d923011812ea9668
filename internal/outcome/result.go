package outcome

import (
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"github.com/redis/go-redis/v9"

	"github.com/redisatom/redisatom/internal/command"
	"github.com/redisatom/redisatom/internal/resp"
	"github.com/redisatom/redisatom/internal/result"
	"github.com/redisatom/redisatom/probe"
)

func (o *Outcome) resultTrees() []node {
	trees := make([]node, len(o.Results))
	for op, r := range o.Results {
		if r.Told != nil {
			trees[op] = errorTree(r.Told)
			continue
		}
		w := walker{seen: map[unsafe.Pointer]bool{}}
		for _, u := range o.Uses {
			if u.Op == op && command.Has(u.Name, command.Unordered) {
				w.unordered = append(w.unordered, slices.Sorted(slices.Values(u.Reply.Strings())))
			}
		}
		trees[op] = seq(w.walk(reflect.ValueOf(result.Of(r.Value, r.Err)), false))
	}
	return trees
}

func errorTree(e *probe.Error) node { return seq(leafOf("error"), leafOf(e.Code), leafOf(e.Message)) }

// walker turns any Go value into a tree, with its unexported fields.
type walker struct {
	seen      map[unsafe.Pointer]bool // what leads to the value in hand
	unordered [][]string              // replies whose order means nothing, sorted
}

var nothing = seq()

// walk takes hidden to say that the value is behind an unexported field.
func (w walker) walk(v reflect.Value, hidden bool) node {
	if !v.IsValid() || slices.Contains([]reflect.Kind{reflect.Pointer, reflect.Interface}, v.Kind()) && v.IsNil() {
		return nothing
	}
	switch value := v.Interface().(type) {
	case error:
		if errors.Is(value, redis.Nil) {
			return nothing
		}
		return errorTree(probe.ErrorOf(value))
	case time.Time:
		return leafOf(value.UTC().Format("2006-01-02T15:04:05.000000000Z"))
	case redis.Cmder: // its arguments are no part of the answer
		if val := v.MethodByName("Val"); val.IsValid() && value.Err() == nil {
			return w.walk(val.Call(nil)[0], false)
		}
		return w.walk(reflect.ValueOf(value.Err()), false)
	}
	switch kind := v.Kind(); {
	case kind == reflect.Interface:
		return w.walk(v.Elem(), hidden)
	case isLive(v.Type(), hidden):
		return nothing
	case kind == reflect.Pointer, kind == reflect.Map, kind == reflect.Slice && v.Len() > 0:
		if w.seen[v.UnsafePointer()] && (kind != reflect.Slice || v.Type().Elem().Kind() == reflect.Interface) {
			return leafOf("(itself)")
		}
		w.seen[v.UnsafePointer()] = true
		defer delete(w.seen, v.UnsafePointer())
	}
	return w.walkKind(v, hidden)
}

func (w walker) walkKind(v reflect.Value, hidden bool) node {
	var items []node
	switch kind := v.Kind(); {
	case v.CanInt():
		return leafOf(strconv.FormatInt(v.Int(), 10))
	case v.CanUint():
		return leafOf(strconv.FormatUint(v.Uint(), 10))
	case v.CanFloat():
		return leafOf(strconv.FormatFloat(v.Float(), 'f', -1, v.Type().Bits()))
	case kind == reflect.String:
		return documentOf(v.String())
	case kind == reflect.Pointer:
		return w.walk(v.Elem(), hidden)
	case (kind == reflect.Slice || kind == reflect.Array) && v.Type().Elem().Kind() == reflect.Uint8:
		return leafOf(string(addressable(v).Bytes()))
	case kind == reflect.Slice, kind == reflect.Array:
		for i := range v.Len() {
			items = append(items, w.walk(v.Index(i), hidden))
		}
		if w.isUnordered(items) {
			return bagOf(items...)
		}
	case kind == reflect.Map:
		for key, value := range v.Seq2() {
			items = append(items, seq(w.walk(key, hidden), w.walk(value, hidden)))
		}
		slices.SortFunc(items, func(a, b node) int { return strings.Compare(a.name(), b.name()) })
		return bagOf(items...)
	case kind == reflect.Struct:
		v = addressable(v)
		for i := range v.NumField() {
			field := reflect.NewAt(v.Field(i).Type(), v.Field(i).Addr().UnsafePointer()).Elem() // readable though unexported
			items = append(items, w.walk(field, hidden || !v.Type().Field(i).IsExported()))
		}
	default:
		return leafOf(fmt.Sprint(v.Interface()))
	}
	return seq(items...)
}

func addressable(v reflect.Value) reflect.Value {
	if v.CanAddr() {
		return v
	}
	copied := reflect.New(v.Type()).Elem()
	copied.Set(v)
	return copied
}

func (w walker) isUnordered(items []node) bool {
	return slices.ContainsFunc(w.unordered, func(reply []string) bool {
		if len(reply) != len(items) || len(items) == 0 {
			return false
		}
		var got []string
		for _, item := range items {
			got = append(got, item.text)
		}
		return slices.Equal(reply, slices.Sorted(slices.Values(got)))
	})
}

// isLive reports whether a type is machinery and no data, such as a client or a lock.
// Behind an unexported field, so is anything that has a lock of its own.
func isLive(t reflect.Type, hidden bool) bool {
	machinery := func(t reflect.Type) bool {
		return slices.Contains([]string{"sync", "context", "os", "testing", "log", "log/slog"}, t.PkgPath())
	}
	switch t.Kind() {
	case reflect.Func, reflect.Chan, reflect.UnsafePointer:
		return true
	case reflect.Pointer:
		for i := 0; hidden && t.Elem().Kind() == reflect.Struct && i < t.Elem().NumField(); i++ {
			if t.Elem().Field(i).Type.PkgPath() == "sync" {
				return true
			}
		}
	}
	return machinery(t) || t.Implements(reflect.TypeFor[redis.Scripter]())
}

// SameButForNumbers reports whether an operation's result is that of another run, but for its numbers and tokens.
func (o *Outcome) SameButForNumbers(other *Outcome, op int) bool {
	words := func(n node) (all []string) {
		n.eachToken(func(token string) {
			if !strings.ContainsAny(token, "0123456789") {
				all = append(all, token)
			}
		})
		return all
	}
	return slices.Equal(words(o.results()[op]), words(other.results()[op]))
}

// SaysTheSame reports whether an operation's result is that of another run, but for the data that
// passed to or from the server, for numbers, and for what is empty. Its own words, such as a status, are then all the same.
func (o *Outcome) SaysTheSame(other *Outcome, op int) bool {
	got, want, shared := o.ownWords(op), other.ownWords(op), 0
	for i := 0; i < len(got) && len(got) == len(want); i++ {
		words := slices.DeleteFunc(got[i], func(word string) bool { return isDigit(word[0]) && !slices.Contains(want[i], word) })
		if got[i] != nil && !slices.Equal(words, want[i]) {
			return false
		}
		shared += len(words)
	}
	return !o.Results[op].Failed() && shared > 0
}

// ownWords lists, for each leaf of a result, the words that the operation neither sent nor received. An empty leaf has nil.
func (o *Outcome) ownWords(op int) (leaves [][]string) {
	data := map[string]bool{}
	note := func(s string) {
		for token := range tokens(s[:min(len(s), longText)]) {
			data[token] = true
		}
	}
	for _, step := range o.Evidence.Steps {
		if step.Op == op && !step.Handshake {
			eachText(resp.Reply(step.Outcome), note)
			for _, arg := range step.Args[min(1+len(step.Keys), len(step.Args)):] {
				if step.Script == "" || arg != step.Args[1] {
					note(arg)
				}
			}
		}
	}
	o.results()[op].eachLeaf(func(s string) {
		var words []string
		if s != "" {
			words = []string{}
		}
		for token := range tokens(s[:min(len(s), longText)]) {
			if isWordByte(token[0]) && !data[token] {
				words = append(words, token)
			}
		}
		leaves = append(leaves, words)
	})
	return leaves
}
