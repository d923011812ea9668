package mutate

import (
	"slices"

	"github.com/redisatom/redisatom/internal/inject"
	"github.com/redisatom/redisatom/internal/status"
)

// Failovers has the replica take over before each request, and when the operation has returned.
// For each WAIT it also has the replica fall behind first, so that the answer is 0.
func (p *Plan) Failovers(yield func(Case) bool) {
	atEnd := inject.Fault{Kind: inject.Failover, AtEnd: true}
	var cases []Case
	for _, at := range p.points {
		if !at.probe().Queued && at.Name != "EXEC" {
			words := "the replica takes over before " + at.String()
			cases = append(cases, Case{Name: "failover/" + at.name(), Words: words, at: at, fault: inject.Fault{Kind: inject.Failover}})
		}
		if status.MayTimeOut(at.probe()) {
			cases = append(cases, Case{
				Name: "failover/" + at.name() + "-times-out", Words: at.String() + " times out, and then the replica takes over",
				at: at, fault: inject.Fault{Kind: inject.Lag}, then: []inject.Fault{atEnd},
			})
		}
	}
	slices.Values(append(cases, Case{Name: "failover/end", Words: "the replica takes over when the operation has returned", fault: atEnd}))(yield)
}

// Demotions makes the primary read-only before each write.
func (p *Plan) Demotions(yield func(Case) bool) {
	for _, at := range p.points {
		words := "the primary is demoted before " + at.String()
		c := Case{Name: "read-only/" + at.name(), Words: words, at: at, fault: inject.Fault{Kind: inject.ReadOnly}}
		if at.probe().Write && !yield(c) {
			return
		}
	}
}

// Lags has the replica be behind at each request that it gets.
func (p *Plan) Lags(yield func(Case) bool) {
	for _, at := range p.points {
		words := "the replica is behind at " + at.String()
		c := Case{Name: "lag/" + at.name(), Words: words, at: at, fault: inject.Fault{Kind: inject.Lag}}
		if at.probe().Node != "" && !yield(c) {
			return
		}
	}
}
