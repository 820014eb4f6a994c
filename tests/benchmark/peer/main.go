// The cheapest proxy that Go's standard library makes, with TLS and HTTP/2 on both sides.
// Its arguments are its address, the apiserver's URL, and the sandbox's folder of certificates.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"log"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func main() {
	address, upstream, folder := os.Args[1], must(url.Parse(os.Args[2])), os.Args[3]
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(must(os.ReadFile(folder + "/ca.crt")))
	proxy := &httputil.ReverseProxy{
		Rewrite: func(request *httputil.ProxyRequest) { request.SetURL(upstream) },
		Transport: &http.Transport{
			TLSClientConfig:    &tls.Config{RootCAs: roots},
			ForceAttemptHTTP2:  true,
			DisableCompression: true,
		},
	}
	log.Fatal(http.ListenAndServeTLS(address, folder+"/server.crt", folder+"/server.key", proxy))
}
