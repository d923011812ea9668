package report

import (
	"fmt"

	"github.com/redisatom/redisatom/internal/text"
)

// few renders the first items for a cell of a table, and counts the rest.
func few[T any](items []T, render func(T) string) []string {
	const most = 4
	out := each(items[:min(len(items), most)], func(item T) string { return text.Clip(render(item), 100) })
	if len(items) > most {
		out = append(out, fmt.Sprintf("... %d more", len(items)-most))
	}
	return out
}

func rankIf(isNotable bool) text.Rank {
	if isNotable {
		return text.Notable
	}
	return text.Ordinary
}
