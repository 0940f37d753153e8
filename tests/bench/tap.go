package main

import (
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"sync"
	"time"
)

// A tap passes the agent's requests to a target, and notes when each ran. The stored times would
// not do: they leave out the wait for a reply, and symbol lookups.
type tap struct {
	epoch    time.Time
	proxy    *httputil.ReverseProxy
	lock     sync.Mutex
	requests []span
}

func newTap(targetURL string, epoch time.Time) (*tap, error) {
	parsed, err := url.Parse(targetURL)
	if err != nil {
		return nil, err
	}
	proxy := httputil.NewSingleHostReverseProxy(parsed)
	// The agent too makes the target accept a connection for each request.
	proxy.Transport = &http.Transport{DisableKeepAlives: true, DisableCompression: true}
	// The end of a run cuts a request short. Any other failure reaches the store.
	proxy.ErrorLog = log.New(io.Discard, "", 0)
	return &tap{epoch: epoch, proxy: proxy}, nil
}

func (t *tap) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	from := time.Since(t.epoch).Seconds()
	defer func() {
		t.lock.Lock()
		defer t.lock.Unlock()
		t.requests = append(t.requests, span{from, time.Since(t.epoch).Seconds()})
	}()
	t.proxy.ServeHTTP(w, r)
}

func (t *tap) scrapes() []span {
	t.lock.Lock()
	defer t.lock.Unlock()
	return scrapesOf(t.requests)
}
