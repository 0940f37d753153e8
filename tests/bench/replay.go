package main

import (
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"
)

// A replay answers as one target. After a route's last reply it starts over, as if restarted.
type replay struct {
	*recording
	fail  func(error)
	lock  sync.Mutex
	asked map[string]int
}

func newReplay(from *recording, fail func(error)) *replay {
	return &replay{recording: from, fail: fail, asked: map[string]int{}}
}

func (p *replay) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	route := strings.TrimPrefix(r.URL.Path, pprofPath)
	if route == "symbol" && r.Method == http.MethodPost && p.symbols != nil {
		p.lookUp(w, r)
		return
	}
	replies := p.replies[route]
	if len(replies) == 0 {
		http.NotFound(w, r)
		return
	}
	if route == cpuEndpoint.name {
		seconds, _ := strconv.Atoi(r.URL.Query().Get("seconds"))
		select {
		case <-time.After(time.Duration(seconds) * time.Second):
		case <-r.Context().Done():
			return
		}
	}
	p.lock.Lock()
	reply := replies[p.asked[route]%len(replies)]
	p.asked[route]++
	p.lock.Unlock()
	w.Header().Set("Content-Type", "application/octet-stream")
	w.Write(reply)
}

func (p *replay) lookUp(w http.ResponseWriter, r *http.Request) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return
	}
	for _, word := range strings.Split(string(body), "+") {
		address, ok := parseAddress(word)
		if !ok {
			continue
		}
		name, recorded := p.symbols[address]
		if !recorded {
			// A made-up answer would be cheaper for the agent than a real one.
			p.fail(fmt.Errorf("the agent asked for the name of %#x, which was not recorded", address))
			return
		}
		fmt.Fprintf(w, "%#x %s\n", address, name)
	}
}
