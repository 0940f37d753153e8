// Package serve listens as the Go components of a TiDB cluster do, and counts the requests.
package serve

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"sync"
)

var (
	address  = flag.String("listen", "127.0.0.1:0", "the `address` to listen on")
	caFile   = flag.String("ca", "", "require client certificates from the authority in this `file`")
	certFile = flag.String("cert", "", "the `file` of the server's certificate")
	keyFile  = flag.String("key", "", "the `file` of the server's key")
)

// Listen opens the socket that the parsed flags ask for, and prints its URL.
func Listen() (net.Listener, error) {
	config, err := mutualTLS()
	if err != nil {
		return nil, err
	}
	listener, err := net.Listen("tcp", *address)
	if err != nil {
		return nil, err
	}
	scheme := "http"
	if config != nil {
		scheme, listener = "https", tls.NewListener(listener, config)
	}
	fmt.Printf("listening on %s://%s\n", scheme, listener.Addr())
	return listener, nil
}

// Nil when no flag asks for TLS.
func mutualTLS() (*tls.Config, error) {
	if *caFile == "" && *certFile == "" && *keyFile == "" {
		return nil, nil
	}
	if *caFile == "" || *certFile == "" || *keyFile == "" {
		return nil, errors.New("-ca, -cert and -key go together")
	}
	identity, err := tls.LoadX509KeyPair(*certFile, *keyFile)
	if err != nil {
		return nil, err
	}
	pem, err := os.ReadFile(*caFile)
	if err != nil {
		return nil, err
	}
	authorities := x509.NewCertPool()
	if !authorities.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no certificate", *caFile)
	}
	return &tls.Config{
		Certificates: []tls.Certificate{identity},
		ClientCAs:    authorities,
		ClientAuth:   tls.RequireAndVerifyClientCert,
	}, nil
}

// Counted adds /stand-in/counts, which tells how often each other path and query has arrived.
func Counted(next http.Handler) http.Handler {
	var lock sync.Mutex
	requests := map[string]int{}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		lock.Lock()
		if r.URL.Path != "/stand-in/counts" {
			requests[r.URL.RequestURI()]++
			lock.Unlock()
			next.ServeHTTP(w, r)
			return
		}
		body, _ := json.Marshal(map[string]any{"requests": requests})
		lock.Unlock()
		w.Header().Set("Content-Type", "application/json")
		w.Write(append(body, '\n'))
	})
}

// Hang holds every connection open, without an answer, until the client leaves.
func Hang(listener net.Listener) error {
	for {
		connection, err := listener.Accept()
		if err != nil {
			return err
		}
		go func() {
			defer connection.Close()
			// The first read completes the TLS handshake.
			io.Copy(io.Discard, connection)
		}()
	}
}
