// A client of Pyroscope's push and query API, in binary as Alloy and Grafana speak it.

package main

import (
	"context"
	"fmt"
	"math"
	"net/http"
	"time"
)

// The default of both servers.
const nodeBudget = 8192

var typeIDs = [kindCount]string{
	heapKind: "memory:alloc_space:bytes:space:bytes",
	cpuKind:  "process_cpu:cpu:nanoseconds:cpu:nanoseconds",
}

// A server is Flamelake or its peer.
type server struct {
	url string
	// Zero when unknown.
	pid int
}

func (s server) call(ctx context.Context, method string, request message) (message, error) {
	return send(ctx, http.MethodPost, s.url+"/"+method, "application/proto", request)
}

// query times the request and the whole reply, but not its decoding.
func (s server) query(ctx context.Context, method string, request message) (message, time.Duration, error) {
	began := time.Now()
	reply, err := s.call(ctx, "querier.v1.QuerierService/"+method, request)
	return reply, time.Since(began), err
}

func (s server) push(ctx context.Context, e entry, pprof []byte, labels ...[2]string) error {
	var series message
	for _, label := range append([][2]string{
		// The allocations are increases already.
		{"__delta__", "false"},
		{"__name__", kinds[e.Kind].pushedAs},
		{"instance", instanceName(e.Instance)},
		{"service_name", serviceName(e.Service)},
	}, labels...) {
		series = series.bytes(1, message{}.text(1, label[0]).text(2, label[1]))
	}
	series = series.bytes(2, message{}.bytes(1, pprof))
	_, err := s.call(ctx, "push.v1.PusherService/Push", message{}.bytes(1, series))
	return err
}

// request has the fields that every query starts with.
func (s selection) request() message {
	selector := fmt.Sprintf("service_name=%q", serviceName(0))
	if s.instance != everyInstance {
		selector += fmt.Sprintf(",instance=%q", instanceName(s.instance))
	}
	return s.requestWith(selector)
}

func (s selection) requestWith(matchers string) message {
	return message{}.text(1, typeIDs[s.kind]).text(2, "{"+matchers+"}").integer(3, s.from.UnixMilli()).integer(4, s.to.UnixMilli())
}

// A flameReply is a FlameGraph or a FlameGraphDiff.
type flameReply struct {
	names              []string
	levels             [][]int64
	total, left, right int64
}

func (s server) flameGraph(ctx context.Context, of selection) (flameReply, time.Duration, error) {
	return s.flame(ctx, "SelectMergeStacktraces", of.request().integer(5, nodeBudget))
}

func (s server) diff(ctx context.Context, left, right selection) (flameReply, time.Duration, error) {
	return s.flame(ctx, "Diff", message{}.bytes(1, left.request().integer(5, nodeBudget)).bytes(2, right.request().integer(5, nodeBudget)))
}

func (s server) flame(ctx context.Context, method string, request message) (graph flameReply, _ time.Duration, _ error) {
	reply, took, err := s.query(ctx, method, request)
	if err != nil {
		return graph, 0, err
	}
	err = reply.within(1, func(f field) (err error) {
		switch f.number {
		case 1:
			graph.names = append(graph.names, string(f.body))
		case 2:
			var level []int64
			err = f.body.each(func(f field) (err error) {
				level, err = f.appendIntegers(level)
				return err
			})
			graph.levels = append(graph.levels, level)
		case 3:
			graph.total = int64(f.scalar)
		case 5:
			graph.left = int64(f.scalar)
		case 6:
			graph.right = int64(f.scalar)
		}
		return err
	})
	return graph, took, err
}

// seriesTotals adds up the points of each instance.
func (s server) seriesTotals(ctx context.Context, request message, step time.Duration) (map[string]int64, time.Duration, error) {
	reply, took, err := s.query(ctx, "SelectSeries", request.text(5, "instance").double(6, step.Seconds()))
	if err != nil {
		return nil, 0, err
	}
	totals := map[string]int64{}
	err = reply.each(func(series field) error {
		if series.number != 1 {
			return nil
		}
		var instance string
		if err := series.body.within(1, func(label field) error {
			if label.number == 2 {
				instance = string(label.body)
			}
			return nil
		}); err != nil {
			return err
		}
		return series.body.within(2, func(point field) error {
			if point.number == 1 {
				totals[instance] += int64(math.Round(math.Float64frombits(point.scalar)))
			}
			return nil
		})
	})
	return totals, took, err
}
