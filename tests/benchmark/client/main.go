// A client that connects as client-go does: HTTP/2 where it is offered, and io.ReadAll on bodies.
// It takes one JSON order a line on stdin, and gives one JSON answer a line.
package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/url"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

type route struct{ URL, Token, CA, Proxy string }

type order struct {
	Do, Target, Listed string
	Routes             []route
	Count, Width       int
	BytesPerSecond     int
}

var (
	clients       sync.Map
	events        atomic.Int64
	watches, stop = context.WithCancel(context.Background())
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func (r route) open(ctx context.Context, target string) io.ReadCloser {
	client, known := clients.Load(r)
	if !known {
		roots := x509.NewCertPool()
		roots.AppendCertsFromPEM([]byte(r.CA))
		transport := &http.Transport{
			TLSClientConfig:     &tls.Config{RootCAs: roots},
			ForceAttemptHTTP2:   true,
			DisableCompression:  true,
			MaxIdleConnsPerHost: 500,
		}
		if r.Proxy != "" {
			transport.Proxy = http.ProxyURL(must(url.Parse(r.Proxy)))
		}
		client, _ = clients.LoadOrStore(r, &http.Client{Transport: transport})
	}
	request := must(http.NewRequestWithContext(ctx, "GET", r.URL+target, nil))
	// Or kubectl proxy would ask for gzip, and be charged for inflating it.
	request.Header.Set("Accept-Encoding", "identity")
	if r.Token != "" {
		request.Header.Set("Authorization", "Bearer "+r.Token)
	}
	response := must(client.(*http.Client).Do(request))
	if response.StatusCode != 200 {
		log.Fatal(target, ": ", response.Status, ": ", string(must(io.ReadAll(response.Body))))
	}
	return response.Body
}

func (r route) get(target string) []byte {
	body := r.open(context.Background(), target)
	defer body.Close()
	return must(io.ReadAll(body))
}

func (r route) watch(target string) {
	body := r.open(watches, target)
	go func() {
		buffer := make([]byte, 2048)
		for err := error(nil); err == nil; {
			var size int
			size, err = body.Read(buffer)
			events.Add(int64(bytes.Count(buffer[:size], []byte("\n"))))
		}
	}()
}

// What a controller does at its start: legacy discovery, then a list and a watch of each resource.
func (r route) sweep() {
	var list struct {
		Groups []struct {
			Versions         []struct{ GroupVersion string }
			PreferredVersion struct{ GroupVersion string }
		}
	}
	must(0, json.Unmarshal(r.get("/apis"), &list))
	paths, preferred := []string{"/api/v1"}, map[string]bool{"/api/v1": true}
	for _, group := range list.Groups {
		preferred["/apis/"+group.PreferredVersion.GroupVersion] = true
		for _, version := range group.Versions {
			paths = append(paths, "/apis/"+version.GroupVersion)
		}
	}
	each(len(paths), len(paths), func(n int) {
		var version struct {
			Resources []struct {
				Name  string
				Verbs []string
			}
		}
		must(0, json.Unmarshal(r.get(paths[n]), &version))
		each(len(version.Resources), 50, func(m int) {
			if resource := version.Resources[m]; preferred[paths[n]] && slices.Contains(resource.Verbs, "watch") {
				r.get(paths[n] + "/" + resource.Name)
				r.watch(paths[n] + "/" + resource.Name + "?watch=1")
			}
		})
	})
}

func each(count, width int, work func(int)) {
	var next atomic.Int64
	var group sync.WaitGroup
	for range min(count, width) {
		group.Add(1)
		go func() {
			defer group.Done()
			for n := int(next.Add(1)); n <= count; n = int(next.Add(1)) {
				work(n - 1)
			}
		}()
	}
	group.Wait()
}

func carryOut(o order) float64 {
	switch o.Do {
	case "get": // the median seconds
		times := make([]float64, o.Count)
		each(o.Count, o.Width, func(n int) {
			started := time.Now()
			o.Routes[0].get(o.Target)
			times[n] = time.Since(started).Seconds()
		})
		slices.Sort(times)
		return times[o.Count/2]
	case "list": // the bytes
		if o.BytesPerSecond == 0 {
			return float64(len(o.Routes[0].get(o.Target)))
		}
		body, size := o.Routes[0].open(context.Background(), o.Target), int64(0)
		for read := int64(1); read > 0; size += read {
			read, _ = io.CopyN(io.Discard, body, int64(o.BytesPerSecond/5))
			time.Sleep(time.Second / 5)
		}
		return float64(size)
	case "watch": // Count on each route, 50 at a time as in Argo CD
		each(len(o.Routes), 10, func(n int) {
			o.Routes[n].get("/version")
			each(o.Count, 50, func(int) {
				if o.Listed != "" {
					o.Routes[n].get(o.Listed)
				}
				o.Routes[n].watch(o.Target)
			})
		})
	case "sweep": // all routes at once
		each(len(o.Routes), len(o.Routes), func(n int) { o.Routes[n].sweep() })
	case "events": // how many of Count are still missing, after two minutes at most
		for end := time.Now().Add(2 * time.Minute); events.Load() < int64(o.Count) && time.Now().Before(end); {
			time.Sleep(10 * time.Millisecond)
		}
		return float64(int64(o.Count) - events.Load())
	case "close":
		stop()
		watches, stop = context.WithCancel(context.Background())
		events.Store(0)
	}
	return 0
}

func main() {
	for lines := bufio.NewReader(os.Stdin); ; {
		line, err := lines.ReadBytes('\n')
		if err != nil {
			return
		}
		var o order
		must(0, json.Unmarshal(line, &o))
		must(0, json.NewEncoder(os.Stdout).Encode(carryOut(o)))
	}
}
