// The Go target's requests. What a profile costs grows with its distinct stacks and functions, so
// type parameters multiply four operators into 1,024 functions, each with its own code and name.

package main

import (
	"math/rand/v2"
	"slices"
	"strconv"
)

const (
	shallowestPlan = 28
	deepestPlan    = 54
)

// A plan is a chain of operators, each of which calls the next.
type plan []operator

type operator interface{ run(*request) }

type request struct {
	plan   plan
	last   operator
	key    uint64
	buffer []byte
	// Makes an operator's allocation escape to the heap.
	output any
}

// next returns the operator and does not call it, which would double the depth of every stack.
func (r *request) next() operator {
	if len(r.plan) == 0 {
		return r.last
	}
	operator := r.plan[0]
	r.plan = r.plan[1:]
	return operator
}

func (r *request) hash(rounds int) {
	for range rounds {
		r.key = (r.key ^ r.key>>29 + 1) * 0x9e3779b97f4a7c15
	}
}

type (
	scan[K, V any]      struct{}
	project[K, V any]   struct{}
	aggregate[K, V any] struct{}
	encode[K, V any]    struct{}
)

func (*scan[K, V]) run(r *request) {
	r.output = make([]V, 48)
	r.hash(200)
	r.next().run(r)
}

func (*project[K, V]) run(r *request) {
	r.output = &struct {
		keys  [16]K
		input any
	}{input: r.output}
	r.hash(200)
	r.next().run(r)
}

func (*aggregate[K, V]) run(r *request) {
	groups := make(map[uint64]V)
	for range 6 {
		r.hash(20)
		groups[r.key] = *new(V)
	}
	r.output = groups
	r.next().run(r)
}

func (*encode[K, V]) run(r *request) {
	r.buffer = make([]byte, 0, 192)
	for range 8 {
		r.hash(10)
		r.buffer = strconv.AppendUint(r.buffer, r.key, 10)
	}
	r.next().run(r)
}

func operatorsOf[K, V any]() []operator {
	return []operator{new(scan[K, V]), new(project[K, V]), new(aggregate[K, V]), new(encode[K, V])}
}

func operatorsByKey[K any]() []operator {
	return slices.Concat(
		operatorsOf[K, int8](), operatorsOf[K, int16](), operatorsOf[K, int32](), operatorsOf[K, int64](),
		operatorsOf[K, uint8](), operatorsOf[K, uint16](), operatorsOf[K, uint32](), operatorsOf[K, uint64](),
		operatorsOf[K, float32](), operatorsOf[K, float64](), operatorsOf[K, complex64](), operatorsOf[K, complex128](),
		operatorsOf[K, bool](), operatorsOf[K, string](), operatorsOf[K, []byte](), operatorsOf[K, any](),
	)
}

// makePlans branches each plan off an earlier one, since a server's stacks share their roots.
func makePlans(count int) []plan {
	operators := slices.Concat(
		operatorsByKey[int8](), operatorsByKey[int16](), operatorsByKey[int32](), operatorsByKey[int64](),
		operatorsByKey[uint8](), operatorsByKey[uint16](), operatorsByKey[uint32](), operatorsByKey[uint64](),
		operatorsByKey[float32](), operatorsByKey[float64](), operatorsByKey[complex64](), operatorsByKey[complex128](),
		operatorsByKey[bool](), operatorsByKey[string](), operatorsByKey[[]byte](), operatorsByKey[any](),
	)
	random := rand.New(rand.NewPCG(1, 2))
	var plans []plan
	for len(plans) < count {
		depth := shallowestPlan + random.IntN(deepestPlan-shallowestPlan+1)
		var branch plan
		if len(plans) > 0 {
			parent := plans[random.IntN(len(plans))]
			branch = slices.Clone(parent[:min(len(parent), depth-1-random.IntN(depth/2))])
		}
		for len(branch) < depth {
			branch = append(branch, operators[random.IntN(len(operators))])
		}
		plans = append(plans, branch)
	}
	return plans
}
