package outcome

import (
	"math"
	"strconv"
	"strings"
)

// hole is a place that differed between fault-free runs.
type hole struct {
	anyLength bool // else it takes one token
	length    int  // if that is known
	tie       int  // holes that always held the same have the same number

	// A reading of the clock must be as far ahead of its run as it was in those runs.
	isClock, wholeSeconds bool
	offset                interval
	// Anything else must come from the same place, and if a number be about as large.
	owners  uint
	history string
	stores  int // with fewer, one operation has left a value that it meant to replace
	size    interval
}

// clock fits one offset to the readings of all runs.
func (b *templateBuilder) clock(values []string, wholeSeconds bool) (offset interval, tick float64, fits bool) {
	offset = everything
	for i, value := range values {
		own, ownTick, readable := b.samples[i].of.clockOffset(value, wholeSeconds)
		if offset, tick = offset.meet(own), max(tick, ownTick); !readable || offset.empty() {
			return offset, tick, false
		}
	}
	return offset, tick, true
}

var everything = interval{math.Inf(-1), math.Inf(1)}

func (b *templateBuilder) addHole(values []string, anyLength bool) {
	h := &hole{anyLength: anyLength, owners: ^uint(0), size: everything}
	b.blurred = b.blurred || anyLength
	var tick float64
	if h.offset, tick, h.isClock = b.clock(values, false); !h.isClock && strings.Contains(values[0], ".") {
		h.wholeSeconds = true // scripts join TIME's two numbers without padding the second
		h.offset, tick, h.isClock = b.clock(values, true)
	}
	h.tie = b.tieOf(values, h.isClock && tick > 0.0005 && tick < 1)
	histories, allHandedOn := make([]string, len(values)), true
	for i, s := range b.samples {
		history, handedOn := s.of.history(values[i], s.node)
		histories[i], allHandedOn = history, allHandedOn && handedOn
		h.owners &= s.of.source(values[i], s.node).owners
	}
	// Two readings of the clock may cross in a race, unless one was built on the other.
	builtOn := b.samples[0].of.Moves != nil && strings.Contains(histories[0], ",")
	if !allHandedOn && allEqual(histories) && (!h.isClock || builtOn) {
		h.history = histories[0]
	}
	if h.isClock {
		h.owners = 0
	} else {
		h.size = sizeOf(values)
	}
	if at := b.samples[0].cell; at != nil && !h.isClock && b.samples[0].of.Moves == nil {
		h.stores = math.MaxInt
		for _, s := range b.samples {
			h.stores = min(h.stores, s.of.Stores(*s.cell))
		}
	}
	b.finish()
	b.parts, b.holes = append(b.parts, ""), append(b.holes, h)
}

// sizeOf is the range that further numbers like these will be in.
func sizeOf(values []string) interval {
	low, high, slack := math.Inf(1), math.Inf(-1), 0.0
	for _, value := range values {
		n, isNumber := decimal(value)
		if !isNumber {
			return everything
		}
		if low, high = min(low, n), max(high, n); n != math.Trunc(n) {
			slack = 0.45 // an amount that refills with time drifts by less than one use of it
		}
	}
	slack = max(slack, 10*(high-low))
	return interval{low - slack, high + slack}
}

func decimal(s string) (float64, bool) {
	n, err := strconv.ParseFloat(s, 64)
	return n, err == nil && strings.Trim(s, "0123456789.") == ""
}
