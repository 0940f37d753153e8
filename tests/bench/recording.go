// The replies that a fleet replays, from a running program or from files.

package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"
)

type recording struct {
	service   string
	endpoints []endpoint
	// By route, in order of time.
	replies map[string][][]byte
	// Only for a program whose heap dumps hold bare addresses.
	symbols map[uint64]string
}

// record takes consecutive scrapes, so that counters rise from each to the next.
func record(ctx context.Context, program program, scrapes int) (_ *recording, err error) {
	progress("recording %s: about %v", program.service, warmUp+time.Duration(scrapes)*cpuDuration)
	s := newSession(ctx)
	defer s.close()
	defer func() { err = s.explain(err) }()
	cores, err := allowedCores()
	if err != nil {
		return nil, err
	}
	// On one core, so that the size of a CPU profile does not depend on the machine.
	running, err := program.startOn(s, cores[len(cores)-1])
	if err != nil {
		return nil, err
	}
	if err := s.sleepUntil(time.Now().Add(warmUp)); err != nil {
		return nil, err
	}
	r := &recording{service: program.service, endpoints: program.endpoints, replies: map[string][][]byte{}}
	for range scrapes {
		for _, endpoint := range program.endpoints {
			if err := r.add(s, running.url, endpoint.name); err != nil {
				return nil, err
			}
		}
	}
	if addresses := dumpAddresses(r.replies[heapEndpoint.name][0]); len(addresses) > 0 {
		err = r.addSymbols(s, running.url, addresses)
	}
	return r, err
}

func (r *recording) add(ctx context.Context, url, route string) error {
	url += pprofPath + route
	if route == cpuEndpoint.name {
		url += fmt.Sprintf("?seconds=%.0f", cpuDuration.Seconds())
	}
	reply, err := fetch(ctx, http.MethodGet, url, "")
	r.replies[route] = append(r.replies[route], reply)
	return err
}

func (r *recording) addSymbols(ctx context.Context, url string, addresses []uint64) error {
	var words []string
	for _, address := range addresses {
		// A reader may step back from a return address into the call.
		words = append(words, fmt.Sprintf("%#x+%#x", address, address-1))
	}
	reply, err := fetch(ctx, http.MethodPost, url+pprofPath+"symbol", strings.Join(words, "+"))
	if err != nil {
		return err
	}
	r.symbols = map[uint64]string{}
	for _, line := range strings.Split(string(reply), "\n") {
		word, name, _ := strings.Cut(line, " ")
		if address, ok := parseAddress(word); ok {
			r.symbols[address] = name
		}
	}
	if err := r.add(ctx, url, "symbol"); err != nil {
		return err
	}
	return r.add(ctx, url, "cmdline")
}

// dumpAddresses lists the addresses in the stacks of a jemalloc dump, and none for anything else.
func dumpAddresses(dump []byte) []uint64 {
	if !bytes.HasPrefix(dump, []byte("heap_v2/")) {
		return nil
	}
	seen := map[uint64]bool{}
	for _, line := range strings.Split(string(dump), "\n") {
		if stack, isStack := strings.CutPrefix(line, "@"); isStack {
			for _, word := range strings.Fields(stack) {
				if address, ok := parseAddress(word); ok {
					seen[address] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(seen))
}

func parseAddress(word string) (uint64, bool) {
	address, err := strconv.ParseUint(strings.TrimPrefix(strings.TrimSpace(word), "0x"), 16, 64)
	return address, err == nil && address != 0
}

// load reads the gzipped files of a folder, in name order.
func load(folder string) (*recording, error) {
	entries, err := os.ReadDir(folder)
	if err != nil {
		return nil, err
	}
	r := &recording{service: "saved", replies: map[string][][]byte{}}
	for _, entry := range entries {
		endpoint, known := endpointOfFile(entry.Name())
		if !known || entry.IsDir() {
			continue
		}
		reply, err := os.ReadFile(filepath.Join(folder, entry.Name()))
		if err != nil {
			return nil, err
		}
		if !bytes.HasPrefix(reply, []byte{0x1f, 0x8b}) {
			progress("%s is left out: it is not gzipped", entry.Name())
			continue
		}
		if r.replies[endpoint.name] == nil {
			r.endpoints = append(r.endpoints, endpoint)
		}
		r.replies[endpoint.name] = append(r.replies[endpoint.name], reply)
	}
	if r.replies[cpuEndpoint.name] == nil {
		return nil, fmt.Errorf("%s holds no gzipped CPU profile, and a round without one fails", folder)
	}
	return r, nil
}

// endpointOfFile tries CPU last, so that heap-profile.pb.gz is a heap profile.
func endpointOfFile(name string) (endpoint, bool) {
	for _, endpoint := range goEndpoints {
		if strings.Contains(name, endpoint.name) {
			return endpoint, true
		}
	}
	return cpuEndpoint, strings.Contains(name, "cpu")
}
