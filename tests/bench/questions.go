// The questions that both servers are asked, through Pyroscope's API.

package main

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"time"

	"github.com/google/pprof/profile"
)

// Shares of the history.
const (
	longShare  = 23.0 / 24
	shortShare = 1.0 / 24
)

// An attempt asks with fixed edges, and checks the answer.
type attempt func(context.Context, server) (time.Duration, error)

type question struct {
	name string
	// Chooses new edges, so that no run is answered from the one before.
	draw func() attempt
}

func (r *fleetRun) sharedQuestions() []question {
	flame := func(k kind, share float64, instance int) func() attempt {
		return func() attempt {
			of := r.window(r.random, k, share, 0, 1)
			of.instance = instance
			return func(ctx context.Context, s server) (time.Duration, error) {
				graph, took, err := s.flameGraph(ctx, of)
				if err != nil {
					return 0, err
				}
				return took, expect("the total", graph.total, r.sum(of).Total)
			}
		}
	}
	return []question{
		{"CPU, service, 23/24", flame(cpuKind, longShare, everyInstance)},
		{"CPU, one instance, 23/24", flame(cpuKind, longShare, 0)},
		{"CPU, service, 1/24", flame(cpuKind, shortShare, everyInstance)},
		{"allocations, service, 23/24", flame(heapKind, longShare, everyInstance)},
		{"diff of two quarters", r.drawDiff},
		{"series by instance", r.drawSeries},
	}
}

func (r *fleetRun) drawDiff() attempt {
	left, right := r.window(r.random, cpuKind, 0.25, 0, 0.5), r.window(r.random, cpuKind, 0.25, 0.5, 1)
	return func(ctx context.Context, s server) (time.Duration, error) {
		graph, took, err := s.diff(ctx, left, right)
		if err != nil {
			return 0, err
		}
		return took, errors.Join(expect("the left total", graph.left, r.sum(left).Total), expect("the right total", graph.right, r.sum(right).Total))
	}
}

// drawSeries covers the history with whole steps, since servers differ on a part of a step or of a profile.
func (r *fleetRun) drawSeries() attempt {
	const points, shortestStep = 288, 15 * time.Second
	step := max(shortestStep, r.length()/points).Truncate(time.Second)
	from := unaligned(r.random, r.start.Add(-time.Second-time.Duration(r.random.Int64N(int64(step)))))
	of := selection{cpuKind, everyInstance, from, from.Add(r.end().Sub(from).Truncate(step) + step)}
	return func(ctx context.Context, s server) (time.Duration, error) {
		totals, took, err := s.seriesTotals(ctx, of.request(), step)
		if err == nil {
			err = expect("the number of series", int64(len(totals)), int64(r.Instances))
		}
		for one := of; err == nil && one.instance+1 < r.Instances; {
			one.instance++
			name := instanceName(one.instance)
			err = expect("the sum of "+name, totals[name], r.sum(one).Total)
		}
		return took, err
	}
}

// timeQuestions asks Flamelake and then any peer, run by run, so that both meet the same noise.
func (r *fleetRun) timeQuestions(ctx context.Context, questions []question, servers ...server) error {
	var ratios []float64
	for _, q := range questions {
		times := make([][]float64, len(servers))
		var peerWrong error
		for range 1 + r.runs {
			ask := q.draw()
			for i, s := range servers {
				took, err := ask(ctx, s)
				if i > 0 && errors.Is(err, errWrong) {
					peerWrong = err
				} else if err != nil {
					return fmt.Errorf("%s: %w", q.name, err)
				}
				times[i] = append(times[i], 1e3*took.Seconds())
			}
		}
		ours := median(times[0][1:])
		line := fmt.Sprintf("%8.1f %8.1f", times[0][0], ours)
		if len(servers) > 1 {
			theirs := median(times[1][1:])
			ratios = append(ratios, theirs/ours)
			line += fmt.Sprintf("   peer %8.1f %8.1f %7.2fx", times[1][0], theirs, theirs/ours)
		}
		result(q.name, "%s", line)
		if peerWrong != nil {
			result("  from the peer", "%v", peerWrong)
		}
	}
	if len(ratios) > 0 {
		result("geometric mean of the ratios", "%.2fx; above 1, Flamelake is faster", geometricMean(ratios))
	}
	return nil
}

// checkNodes reads the generated files with pprof's own parser, and fails only for the first server.
func (r *fleetRun) checkNodes(ctx context.Context, servers ...server) error {
	of := r.window(r.random, cpuKind, longShare, 0, 1)
	var trees []flameTree
	for i, s := range servers {
		graph, _, err := s.flameGraph(ctx, of)
		if err != nil {
			return err
		}
		tree, err := readLevels(graph.names, graph.levels)
		if err == nil {
			trees = append(trees, tree)
		} else if i > 0 {
			result("the peer", "%v", err)
		} else {
			return err
		}
	}
	entries := r.selected(of)
	err := inParallel(ctx, runtime.GOMAXPROCS(0), len(entries), func(_ context.Context, i int) error {
		file, err := r.read(entries[i], r.start)
		if err != nil {
			return err
		}
		p, err := profile.ParseData(file)
		if err != nil {
			return err
		}
		for _, tree := range trees {
			tree.add(p)
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, tree := range trees {
		count, worst := tree.wrong()
		result([]string{"Flamelake", "the peer"}[i], "%d of %d; the worst total is off by %.1f%%", count, len(tree), 100*worst)
	}
	count, _ := trees[0].wrong()
	return expect("the number of wrong nodes", int64(count), 0)
}
