package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/fnv"
	"os"
)

// The cluster, as a test describes it. Replace the file by a rename: every request reads it.
type state struct {
	Members []member `json:"members"`
	// A member's name, or empty during an election.
	Leader       string  `json:"leader"`
	Bootstrapped bool    `json:"bootstrapped"`
	Stores       []store `json:"stores"`
	// With both absent, PD does not run in microservice mode.
	TSO        []string `json:"tso"`
	Scheduling []string `json:"scheduling"`
}

type member struct {
	Name    string `json:"name"`
	URL     string `json:"url"`
	Healthy bool   `json:"healthy"`
}

type store struct {
	ID            uint64 `json:"id"`
	Address       string `json:"address"`
	StatusAddress string `json:"status_address"`
	StateName     string `json:"state_name"`
	Engine        string `json:"engine"`
	Version       string `json:"version"`
	// Optional. A real store reports a new one each time it starts.
	StartTimestamp int64 `json:"start_timestamp"`
}

func readState(path string) (state, error) {
	cluster := state{Bootstrapped: true}
	text, err := os.ReadFile(path)
	if err != nil {
		return cluster, err
	}
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&cluster); err != nil {
		return cluster, fmt.Errorf("%s: %w", path, err)
	}
	return cluster, nil
}

// Stable, and too large for an int64, as half of etcd's are.
func (m member) id() uint64 {
	hash := fnv.New64a()
	hash.Write([]byte(m.Name))
	return hash.Sum64() | 1<<63
}

// The number of the state that PD keeps. Disconnected and Down are only names for a silent Up.
func (s store) storedState() int {
	return map[string]int{"Offline": offline, "Tombstone": tombstone}[s.StateName]
}

const (
	up = iota
	offline
	tombstone
)
