// Package faultproxy is a loopback TCP proxy that breaks the network between a
// test's client and its own PostgreSQL server on command.
package faultproxy

import (
	"bytes"
	"net"
	"net/url"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/stretchr/testify/require"
)

// Texts for LoseRequest and LoseReply.
const (
	CommitRequest = "commit\x00"                  // as pgx sends it
	CommitReply   = "C\x00\x00\x00\x0bCOMMIT\x00" // the CommandComplete message
)

// Proxy forwards connections to one server. Its methods are safe for concurrent use.
type Proxy struct {
	URL string // the database's URL by way of the proxy, without TLS

	network, target string
	wg              sync.WaitGroup

	mu       sync.Mutex
	changed  *sync.Cond
	links    map[*link]struct{}
	traps    []*trap
	stallNew bool
	refuse   bool
}

// link is one client's connection and its twin to the server.
type link struct {
	client, server net.Conn
	listens        bool
	stalled        bool
	closed         bool
}

type trap struct {
	reply  bool
	text   []byte
	sprung chan struct{}
}

// Start proxies databaseURL, which must be on this machine, until the test ends.
func Start(t testing.TB, databaseURL string) *Proxy {
	t.Helper()
	cfg, err := pgconn.ParseConfig(databaseURL)
	require.NoError(t, err)
	p := &Proxy{links: map[*link]struct{}{}}
	p.changed = sync.NewCond(&p.mu)
	p.network, p.target = pgconn.NetworkAddress(cfg.Host, cfg.Port)
	require.True(t, p.network == "unix" || cfg.Host == "localhost" || net.ParseIP(cfg.Host).IsLoopback(),
		"faultproxy serves local servers only, not %s", cfg.Host)

	u, err := url.Parse(databaseURL)
	require.NoError(t, err)
	ln, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	query := u.Query()
	query.Del("host")
	query.Del("port")
	query.Set("sslmode", "disable")
	u.Host, u.RawQuery = ln.Addr().String(), query.Encode()
	p.URL = u.String()

	p.wg.Go(func() {
		for {
			client, err := ln.Accept()
			if err != nil {
				return
			}
			p.wg.Go(func() { p.serve(client) })
		}
	})
	t.Cleanup(func() {
		_ = ln.Close()
		p.Refuse()
		p.wg.Wait()
	})
	return p
}

// Stall silences every connection, new ones too, until Heal. Nothing is reset:
// neither side learns that the other has closed.
func (p *Proxy) Stall() {
	p.each(func() { p.stallNew = true }, func(l *link) { l.stalled = true })
}

// StallOpen silences the connections that exist, and lets new ones work.
func (p *Proxy) StallOpen() {
	p.each(func() {}, func(l *link) { l.stalled = true })
}

// StallListeners silences the connections whose LISTEN has been answered.
func (p *Proxy) StallListeners() {
	p.each(func() {}, func(l *link) { l.stalled = l.stalled || l.listens })
}

// Listeners counts the working connections whose LISTEN has been answered.
func (p *Proxy) Listeners() (n int) {
	p.each(func() {}, func(l *link) {
		if l.listens && !l.stalled && !l.closed {
			n++
		}
	})
	return n
}

// Cut closes the connections that exist, and lets new ones work.
func (p *Proxy) Cut() { p.each(func() {}, (*link).close) }

// Refuse closes every connection, new ones too, until Heal.
func (p *Proxy) Refuse() { p.each(func() { p.refuse = true }, (*link).close) }

// Heal ends every fault. Data that a stall held back is delivered late.
func (p *Proxy) Heal() {
	p.each(func() { p.stallNew, p.refuse, p.traps = false, false, nil }, func(l *link) { l.stalled = false })
}

// LoseRequest drops the next request that contains text and closes its
// connection, so the server never sees it. The channel is closed then.
func (p *Proxy) LoseRequest(text string) <-chan struct{} { return p.setTrap(false, text) }

// LoseReply drops the next reply that contains text and closes its connection:
// the server has done the work and the client cannot know. The channel is closed then.
func (p *Proxy) LoseReply(text string) <-chan struct{} { return p.setTrap(true, text) }

func (p *Proxy) setTrap(reply bool, text string) <-chan struct{} {
	t := &trap{reply: reply, text: []byte(text), sprung: make(chan struct{})}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.traps = append(p.traps, t)
	return t.sprung
}

func (p *Proxy) each(first func(), then func(*link)) {
	p.mu.Lock()
	defer p.mu.Unlock()
	first()
	for l := range p.links {
		then(l)
	}
	p.changed.Broadcast()
}

func (l *link) close() {
	l.closed = true
	_ = l.client.Close()
	_ = l.server.Close()
}

func (p *Proxy) serve(client net.Conn) {
	server, err := net.Dial(p.network, p.target) // loopback answers at once
	if err != nil {
		_ = client.Close()
		return
	}
	l := &link{client: client, server: server}
	p.mu.Lock()
	p.links[l] = struct{}{}
	l.stalled = p.stallNew
	if p.refuse {
		l.close()
	}
	p.mu.Unlock()

	p.wg.Go(func() { p.forward(l, client, server, false) })
	p.forward(l, server, client, true)
}

func (p *Proxy) forward(l *link, from, to net.Conn, reply bool) {
	buf := make([]byte, 32<<10)
	for {
		n, err := from.Read(buf)
		if !p.pass(l, buf[:n], reply) || err != nil {
			break
		}
		if _, err := to.Write(buf[:n]); err != nil {
			break
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	l.close()
	delete(p.links, l)
	p.changed.Broadcast()
}

// pass waits out a stall and says whether data may go on. It looks at one read
// at a time, which on loopback holds the whole of a short message.
func (p *Proxy) pass(l *link, data []byte, reply bool) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	for l.stalled && !l.closed {
		p.changed.Wait()
	}
	if l.closed {
		return false
	}
	if reply && bytes.Contains(data, []byte("C\x00\x00\x00\x0bLISTEN\x00")) {
		l.listens = true
	}
	for i, t := range p.traps {
		if t.reply == reply && bytes.Contains(data, t.text) {
			p.traps = slices.Delete(p.traps, i, i+1)
			close(t.sprung)
			return false
		}
	}
	return true
}
