package main

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	"github.com/semel-go/semel/bench/internal/byhand"
)

// A service stands in for a payment provider. It listens on loopback, and takes a set time to answer.
type service struct {
	server *httptest.Server
	client *http.Client
}

func startService(takes time.Duration) *service {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		time.Sleep(takes)
		w.WriteHeader(http.StatusNoContent)
	}))
	return &service{server, &http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxWorkers}}}
}

func (s *service) post(ctx context.Context, key string, body []byte) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, s.server.URL, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set(byhand.KeyHeader, key)
	response, err := s.client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusNoContent {
		return fmt.Errorf("the service answered %s", response.Status)
	}
	return nil
}

func (s *service) Close() error {
	s.client.CloseIdleConnections()
	s.server.Close()
	return nil
}
