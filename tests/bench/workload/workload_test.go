// Package workload is the Go benchmark on which the gate is evaluated.
package workload

import (
	"compress/flate"
	"encoding/json"
	"io"
	"sort"
	"strconv"
	"testing"
)

// Set by the linker. That build handles six batches in place of five, which is 20% more work.
var regressed string

type order struct {
	Name  string
	Price int
}

func handle(writer *flate.Writer) {
	orders := make([]order, 300)
	for at := range orders {
		orders[at] = order{"order " + strconv.Itoa(at*7919%1000), at}
	}
	sort.Slice(orders, func(a, b int) bool { return orders[a].Name < orders[b].Name })
	text, _ := json.Marshal(orders)
	json.Unmarshal(text, &orders)
	writer.Reset(io.Discard)
	writer.Write(text)
	writer.Close()
}

//go:noinline
func audit(writer *flate.Writer) { handle(writer) }

func BenchmarkOrders(b *testing.B) {
	writer, _ := flate.NewWriter(io.Discard, flate.BestSpeed)
	for range b.N {
		for range 5 {
			handle(writer)
		}
		if regressed != "" {
			audit(writer)
		}
	}
}
