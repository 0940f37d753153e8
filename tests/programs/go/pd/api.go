package main

import (
	"encoding/json"
	"log"
	"net/http"
	"strings"
	"time"
)

const (
	// How long version 1 of the API waits for an election to end.
	leaderWait = 3 * time.Second
	// With any value, a member answers by itself instead of asking the leader.
	followerHeader = "PD-Allow-Follower-Handle"

	noLeaderV1      = "[PD:apiutil:ErrRedirectNoLeader]redirect finds no leader"
	noLeaderV2      = "[PD:server:ErrLeaderNil]leader is nil"
	notBootstrapped = "[PD:cluster:ErrNotBootstrapped]TiKV cluster not bootstrapped, please start TiKV first"
)

// A follower relays the leader's answer, so one handler does for every member.
type api struct{ stateFile string }

// Gives a status, and a body to encode as JSON. An error's body is a string.
type route func(state, *http.Request) (int, any)

func (a api) register(mux *http.ServeMux) {
	mux.Handle("/pd/api/v1/members", a.v1(members))
	mux.Handle("/pd/api/v1/health", a.v1(health))
	mux.Handle("/pd/api/v1/stores", a.v1(stores))
	mux.Handle(microservicePath, a.v2(microservices))
}

func (a api) v1(answer route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet {
			w.WriteHeader(http.StatusMethodNotAllowed)
			return
		}
		deadline := time.Now().Add(leaderWait)
		cluster, err := readState(a.stateFile)
		for err == nil && lacksLeader(cluster, r) && time.Now().Before(deadline) {
			time.Sleep(100 * time.Millisecond)
			cluster, err = readState(a.stateFile)
		}
		switch {
		case err != nil:
			badState(w, err)
		case lacksLeader(cluster, r):
			http.Error(w, noLeaderV1, http.StatusServiceUnavailable)
		default:
			status, body := answer(cluster, r)
			text, _ := json.MarshalIndent(body, "", "  ")
			w.Header().Set("Content-Type", "application/json; charset=UTF-8")
			w.WriteHeader(status)
			w.Write(append(text, '\n'))
		}
	}
}

// Version 2 does not wait for a leader, and all its errors are JSON.
func (a api) v2(answer route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodGet || strings.HasSuffix(r.URL.Path, "/") {
			http.NotFound(w, r)
			return
		}
		cluster, err := readState(a.stateFile)
		if err != nil {
			badState(w, err)
			return
		}
		status, body := answer(cluster, r)
		if lacksLeader(cluster, r) {
			status, body = http.StatusServiceUnavailable, noLeaderV2
		}
		text, _ := json.MarshalIndent(body, "", "    ")
		w.Header().Set("Content-Type", "application/json; charset=utf-8")
		w.WriteHeader(status)
		w.Write(text)
	}
}

func lacksLeader(cluster state, r *http.Request) bool {
	return cluster.Leader == "" && r.Header.Get(followerHeader) == ""
}

// The test's mistake, and nothing that PD would say.
func badState(w http.ResponseWriter, err error) {
	log.Print(err)
	http.Error(w, "the stand-in cannot read its state: "+err.Error(), http.StatusInternalServerError)
}
