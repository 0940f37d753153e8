package main

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"time"
)

const pprofPath = "/debug/pprof/"

var client = &http.Client{Transport: &http.Transport{DisableCompression: true}, Timeout: time.Minute}

func fetch(ctx context.Context, method, url, body string) ([]byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, url, strings.NewReader(body))
	if err != nil {
		return nil, err
	}
	// Without this header TiKV draws an SVG.
	request.Header.Set("Content-Type", "application/protobuf")
	response, err := client.Do(request)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return nil, fmt.Errorf("%s answered %s", url, response.Status)
	}
	return io.ReadAll(response.Body)
}

// serve answers on a free loopback port until the session closes, and returns the address.
func (s *session) serve(handler http.Handler) (string, error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	server := &http.Server{Handler: handler}
	s.onClose(func() { server.Close() })
	go func() { s.fail(server.Serve(listener)) }()
	return listener.Addr().String(), nil
}
