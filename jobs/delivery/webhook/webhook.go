// Package webhook delivers jobs as HTTP POSTs signed by the Standard Webhooks
// scheme. Give [Sender.Send] to a policy of package delivery.
package webhook

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/fenceq/fenceq/jobs"
	"github.com/fenceq/fenceq/jobs/delivery"
)

// EpochHeader carries the sending attempt's [jobs.Job.Epoch]. It is not signed.
const EpochHeader = "Fenceq-Epoch"

const (
	maxResponse   = 64 << 10 // bytes read of a response's header, and of its body
	maxQuoted     = 512      // bytes of the body that go into an error
	maxRetryAfter = 24 * time.Hour
)

// A Message is the args of a webhook job.
type Message struct {
	Endpoint string          `json:"endpoint"` // a name in [Config.Endpoints], never a URL
	Body     json.RawMessage `json:"body"`
}

// An Endpoint is a receiver.
type Endpoint struct {
	URL string

	// Secrets are base64 keys, with or without the prefix "whsec_". Each signs
	// every request, so list the old and the new one during a rotation.
	Secrets []string

	// Header holds further headers, such as Authorization. Host replaces the URL's
	// host in the request, but not for connecting or for TLS. The sender's own values
	// stand for Content-Length, Transfer-Encoding, the key, the signature and the epoch.
	Header http.Header
}

// Config sets up a [Sender].
type Config struct {
	// Endpoints are the only places that requests go to, by name.
	Endpoints map[string]Endpoint

	// Timeout bounds a send, from connecting to reading the response. The default is 15 s.
	Timeout time.Duration

	// TLS is for private authorities and client certificates. It may be nil.
	TLS *tls.Config
}

// A Sender is safe for concurrent use.
type Sender struct {
	endpoints map[string]endpoint
	timeout   time.Duration
	client    http.Client
}

type endpoint struct {
	url     string
	header  http.Header
	signers []*standardwebhooks.Webhook
}

// New checks cfg and returns its Sender. Proxies come from the environment, as
// for [http.DefaultTransport].
func New(cfg Config) (*Sender, error) {
	if cfg.Timeout < 0 {
		return nil, fmt.Errorf("webhook: Config.Timeout is %v; it must not be negative", cfg.Timeout)
	}
	s := &Sender{endpoints: map[string]endpoint{}, timeout: cmp.Or(cfg.Timeout, 15*time.Second)}
	for name, e := range cfg.Endpoints {
		// No error quotes a URL: many hold a token.
		if u, err := url.Parse(e.URL); err != nil || u.Hostname() == "" || u.Scheme != "http" && u.Scheme != "https" {
			return nil, fmt.Errorf("webhook: endpoint %q needs a URL that starts with https:// or http:// and a host", name)
		}
		if len(e.Secrets) == 0 {
			return nil, fmt.Errorf("webhook: endpoint %q has no secret", name)
		}
		checked := endpoint{url: e.URL, header: http.Header{}}
		for key, values := range e.Header {
			key = http.CanonicalHeaderKey(key)
			checked.header[key] = append(checked.header[key], values...)
		}
		host := checked.header.Get("Host")
		if u, err := url.Parse("//" + host); err != nil || u.Host != host || len(checked.header["Host"]) > 1 {
			return nil, fmt.Errorf("webhook: the Host header of endpoint %q must be one host, with or without a port", name)
		}
		for i, secret := range e.Secrets {
			signer, err := standardwebhooks.NewWebhook(secret)
			if err != nil {
				return nil, fmt.Errorf("webhook: secret %d of endpoint %q must be base64: %w", i, name, err)
			}
			checked.signers = append(checked.signers, signer)
		}
		s.endpoints[name] = checked
	}
	s.client.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	s.client.Transport = &http.Transport{
		Proxy:                  http.ProxyFromEnvironment,
		DialContext:            dial,
		ForceAttemptHTTP2:      cfg.TLS == nil, // as net/http decides when it dials by itself
		TLSClientConfig:        cfg.TLS.Clone(),
		TLSHandshakeTimeout:    s.timeout,
		MaxResponseHeaderBytes: maxResponse,
		MaxIdleConnsPerHost:    100,
		// A send on a connection that the server is just closing is uncertain, so close it first.
		IdleConnTimeout: time.Second,
	}
	return s, nil
}

// Send is a [delivery.Send]. It makes one request, with key in the headers
// Webhook-Id and Idempotency-Key.
//
// Any 2xx has arrived. A failure to connect, a refused client certificate, a 4xx and
// a redirect are definite failures, except for 302, 303 and 409, which a receiver
// may give after acting.
// All else is uncertain, every 5xx included. 410 fails the job for good, and
// Retry-After sets the delay before the next attempt.
func (s *Sender) Send(ctx context.Context, job *jobs.Job[Message], key string) error {
	if err := s.send(ctx, job, key); err != nil {
		return fmt.Errorf("webhook %q: %w", job.Args.Endpoint, err)
	}
	return nil
}

func (s *Sender) send(ctx context.Context, job *jobs.Job[Message], key string) error {
	e, ok := s.endpoints[job.Args.Endpoint]
	if !ok { // retried, since a newer worker may know it
		return delivery.NotSent(errors.New("this worker has no such endpoint in its Config.Endpoints"))
	}
	if body := string(job.Args.Body); body == "" || body == "null" {
		return delivery.NotSent(jobs.Permanent(errors.New("the job's args have no body")))
	}

	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	var connected atomic.Pointer[net.Conn]
	ctx = httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{GotConn: func(got httptrace.GotConnInfo) { connected.Store(&got.Conn) }})
	req, err := e.request(ctx, job.Args.Body, key, job.Epoch())
	if err != nil {
		return delivery.NotSent(err)
	}
	resp, err := s.client.Do(req)
	if err != nil {
		if withURL, ok := errors.AsType[*url.Error](err); ok {
			err = withURL.Err
		}
		conn := connected.Load()
		if conn == nil {
			return delivery.NotSent(err)
		}
		if alert := refusedCertificate(*conn, err); alert != nil {
			return delivery.NotSent(fmt.Errorf("the server wants another client certificate: %w", alert))
		}
		return fmt.Errorf("no answer after sending: %w", err)
	}
	defer resp.Body.Close()
	return judge(resp)
}

func (e endpoint) request(ctx context.Context, body []byte, key string, epoch int64) (*http.Request, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, e.url, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	// If it can rewind the body, net/http silently repeats a request that has an
	// Idempotency-Key when a reused connection breaks. That is for the policy to decide.
	req.GetBody = nil

	now := time.Now()
	signatures := make([]string, len(e.signers))
	for i, signer := range e.signers {
		if signatures[i], err = signer.Sign(key, now, body); err != nil {
			return nil, fmt.Errorf("sign: %w", err)
		}
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "fenceq")
	maps.Copy(req.Header, e.header)
	req.Host = cmp.Or(e.header.Get("Host"), req.Host) // net/http ignores it among the headers
	req.Header.Set(standardwebhooks.HeaderWebhookID, key)
	req.Header.Set(standardwebhooks.HeaderWebhookTimestamp, strconv.FormatInt(now.Unix(), 10))
	req.Header.Set(standardwebhooks.HeaderWebhookSignature, strings.Join(signatures, " "))
	req.Header.Set("Idempotency-Key", key)
	req.Header.Set(EpochHeader, strconv.FormatInt(epoch, 10))
	return req, nil
}

func judge(resp *http.Response) error {
	body, _ := io.ReadAll(io.LimitReader(resp.Body, maxResponse)) // the status alone decides
	code := resp.StatusCode
	if code/100 == 2 {
		return nil
	}
	err := fmt.Errorf("status %d %s: %q", code, http.StatusText(code), body[:min(len(body), maxQuoted)])
	if delay, ok := retryAfter(resp.Header); ok {
		err = jobs.RetryAfter(delay, err)
	}
	switch {
	case code == http.StatusFound, code == http.StatusSeeOther: // how a server points at the result of a POST
		return err
	case code == http.StatusConflict: // a request with this key may be in progress, or done
		return err
	case code == http.StatusGone:
		return delivery.NotSent(jobs.Permanent(err))
	case code/100 == 3, code/100 == 4:
		return delivery.NotSent(err)
	}
	return err // a handler can fail after its commit, and a gateway can give up on one that goes on
}

// retryAfter reads seconds or a date. The least it returns is a second, so that
// no receiver can use up a job's attempts in a moment.
func retryAfter(header http.Header) (time.Duration, bool) {
	value := header.Get("Retry-After")
	var delay time.Duration
	if value != "" && strings.Trim(value, "0123456789") == "" {
		seconds, _ := strconv.ParseUint(value, 10, 32) // the greatest, if it is out of range
		delay = time.Duration(seconds) * time.Second
	} else if at, err := http.ParseTime(value); err != nil {
		return 0, false
	} else if now, err := http.ParseTime(header.Get("Date")); err == nil {
		delay = at.Sub(now) // both on the receiver's clock
	} else {
		delay = time.Until(at)
	}
	return min(max(delay, time.Second), maxRetryAfter), true
}
