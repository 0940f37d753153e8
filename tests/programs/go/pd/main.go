// Stands in for PD 8.5.0: its discovery routes from a state file, and a real etcd. It prints its
// address, and exits when standard input closes.
package main

import (
	"bytes"
	"flag"
	"io"
	"log"
	"net/http"
	"net/http/httputil"
	_ "net/http/pprof"
	"net/url"
	"os"
	"runtime"

	"planted/internal/serve"
)

func main() {
	etcd := flag.String("etcd", "", "pass /v3/ on to the etcd at this `URL`")
	stateFile := flag.String("state", "", "the JSON `file` that describes the cluster")
	flag.Parse()
	if *stateFile == "" {
		log.Fatal("-state is required")
	}
	// The rate that PD's embedded etcd sets.
	runtime.SetMutexProfileFraction(5)

	if *etcd != "" {
		target, err := url.Parse(*etcd)
		if err != nil || target.Host == "" {
			log.Fatalf("-etcd takes a URL such as http://127.0.0.1:2379, not %q", *etcd)
		}
		http.Handle("/v3/", etcdProxy(target))
	}
	api{*stateFile}.register(http.DefaultServeMux)

	listener, err := serve.Listen()
	if err != nil {
		log.Fatal(err)
	}
	go http.Serve(listener, serve.Counted(http.DefaultServeMux))
	io.Copy(io.Discard, os.Stdin)
}

func etcdProxy(target *url.URL) http.HandlerFunc {
	proxy := httputil.NewSingleHostReverseProxy(target)
	// Unlike the default transport, this one ignores HTTP_PROXY.
	proxy.Transport = &http.Transport{}
	return func(w http.ResponseWriter, r *http.Request) {
		// The server closes the body once a reply starts. If the proxy were still reading it, a
		// streamed reply such as a keepalive's would be cut short.
		body, err := io.ReadAll(r.Body)
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		proxy.ServeHTTP(w, r)
	}
}
