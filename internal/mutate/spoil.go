package mutate

import (
	"encoding/json"
	"fmt"
	"maps"
	"math"
	"strconv"
	"strings"

	"github.com/redisatom/redisatom/internal/outcome"
	"github.com/redisatom/redisatom/internal/text"
)

// spoiling is a bad stand-in for a number or for JSON.
type spoiling struct {
	class, detail, words, value string
	lacks                       Form // 0 for JSON
}

func (s spoiling) need(kind, field string) *Need {
	if s.lacks == 0 {
		return nil
	}
	return &Need{Type: kind, Form: s.lacks, Field: field}
}

// spoilings lists the stand-ins for a sample. counter is the command that adds to it, if any.
func spoilings(sample, counter string) (all []spoiling) {
	_, notNumber := strconv.ParseFloat(sample, 64)
	isJSON := strings.HasPrefix(strings.TrimSpace(sample), "{") || strings.HasPrefix(strings.TrimSpace(sample), "[")
	switch {
	case isJSON && json.Valid([]byte(sample)):
		broken := spoiling{"malformed", "json", "holds broken JSON", strings.TrimSpace(sample)[:len(strings.TrimSpace(sample))-1], 0}
		return append([]spoiling{broken}, memberSpoilings(sample)...)
	case notNumber != nil && counter == "" && sample != "": // what is absent may be read as a number when it is there
		return nil
	}
	all = []spoiling{{"malformed", "text", "holds text in place of a number", notANumber, Number}}
	if counter != "" && !strings.HasSuffix(counter, "FLOAT") {
		all = append(all, spoiling{"malformed", "fraction", "holds a fraction in place of an integer", "1.5", Integer})
	}
	if _, notInteger := strconv.ParseInt(sample, 10, 64); counter != "" || notInteger == nil {
		all = append(all,
			spoiling{"overflow", "max", "holds the largest integer", strconv.FormatInt(math.MaxInt64, 10), Integer},
			spoiling{"overflow", "min", "holds the smallest integer", strconv.FormatInt(math.MinInt64, 10), Integer})
	}
	return all
}

// memberSpoilings drops each member of a JSON object, and spoils those that are numbers.
func memberSpoilings(sample string) (all []spoiling) {
	var doc map[string]json.RawMessage
	if json.Unmarshal([]byte(sample), &doc) != nil {
		return nil
	}
	names := sortedKeys(doc)
	for _, name := range names[:min(len(names), mostFields)] {
		detail, edited := "json/"+text.Slug(outcome.Plain(name, "ID")), maps.Clone(doc)
		add := func(class, words string) {
			value, _ := json.Marshal(edited) // of what was just decoded
			all = append(all, spoiling{class, detail, fmt.Sprintf(words, text.Word(name)), string(value), 0})
		}
		if _, err := strconv.ParseFloat(string(doc[name]), 64); err == nil {
			edited[name] = json.RawMessage(strconv.Quote(notANumber))
			add("malformed", "holds JSON whose %s is not a number")
		}
		delete(edited, name)
		add("missing", "holds JSON without its %s")
	}
	return all
}
