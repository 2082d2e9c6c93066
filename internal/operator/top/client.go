package top

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

const (
	requestTimeout = 3 * time.Second
	maxAnswerBytes = 8 << 20
)

// Client reads a sidecar's admin port.
type Client struct {
	addr, url string
	transport *http.Transport // not an http.Client, which would follow redirects
}

// NewClient takes an address as serve does, or an HTTP URL.
func NewClient(addr string) (*Client, error) {
	const route = "/api/v1/overview"
	c := &Client{addr: addr, transport: &http.Transport{}}
	if path, isUnix := strings.CutPrefix(addr, "unix:"); isUnix && path != "" {
		c.url = "http://localhost" + route
		c.transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", path)
		}
		return c, nil
	}
	if addr == "off" || addr == "false" {
		return nil, errors.New("the admin port is off, and top needs one; give its address")
	}
	base, ok := parseBase(addr)
	if !ok {
		return nil, errors.New("expected host:port, unix:PATH or an http:// URL without a password")
	}
	c.url = base.JoinPath(route).String()
	return c, nil
}

func parseBase(addr string) (base *url.URL, ok bool) {
	if strings.Contains(addr, "://") {
		base, err := url.Parse(addr)
		return base, err == nil && (base.Scheme == "http" || base.Scheme == "https") && base.Host != "" && base.User == nil
	}
	host, port, err := net.SplitHostPort(addr)
	if _, badPort := strconv.ParseUint(port, 10, 16); err != nil || badPort != nil || strings.ContainsAny(host, "/@ ") {
		return nil, false
	}
	// A sidecar that listens on every interface is on this one too.
	if host == "" || net.ParseIP(host).IsUnspecified() {
		host = "127.0.0.1"
	}
	return &url.URL{Scheme: "http", Host: net.JoinHostPort(host, port), Path: "/"}, true
}

// reading is one answer from the sidecar.
type reading struct {
	report.Overview
	json []byte // the raw body, with any fields that only a newer sidecar has
	at   time.Time
}

// read fetches the overview. Its errors hold no control characters from the server, so they are safe to
// print.
func (c *Client) read(ctx context.Context) (*reading, error) {
	ctx, cancel := context.WithTimeoutCause(ctx, requestTimeout, fmt.Errorf("no answer in %s", requestTimeout))
	defer cancel()
	status, body, err := c.get(ctx)
	if failed, ok := errors.AsType[*net.OpError](err); ok {
		err = failed.Err // without the address, which is given below
	}
	if err != nil {
		return nil, fmt.Errorf("can't reach heatsink at %s: %s", c.addr, printable(cmp.Or(context.Cause(ctx), err).Error()))
	}
	r := &reading{json: body, at: time.Now()}
	if status != http.StatusOK {
		return nil, fmt.Errorf("what answers at %s isn't heatsink's admin port: it gave HTTP %d", c.addr, status)
	}
	err = json.Unmarshal(body, &r.Overview)
	if err != nil || r.Mode == "" || r.Journal == "" {
		return nil, fmt.Errorf("what answers at %s isn't heatsink's admin port: it gave no overview", c.addr)
	}
	return r, nil
}

func (c *Client) get(ctx context.Context) (status int, body []byte, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.url, nil)
	if err != nil {
		return 0, nil, err
	}
	response, err := c.transport.RoundTrip(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	body, err = io.ReadAll(io.LimitReader(response.Body, maxAnswerBytes))
	return response.StatusCode, body, err
}
