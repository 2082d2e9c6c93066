// Package config turns a file, the environment and flags into one validated
// value, which nothing changes afterwards.
package config

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"slices"
	"strings"
	"time"
)

// Config is every setting. Get one from Load or Parse.
type Config struct {
	Listen string // host:port, or unix:PATH
	Admin  string // the same, or empty for off
	Fleet  string // a name, or empty for none
	// SocketMode is for either address that is a Unix socket. 0 leaves that to the umask.
	SocketMode fs.FileMode

	TLS     TLS
	Redis   Redis
	Hotkey  Hotkey
	Cache   Cache
	Pacing  Pacing
	Buffer  Buffer
	Salt    Salt
	Scripts Scripts
	Limits  Limits

	observe bool
	rules   []rule
}

// TLS names PEM files for one end of a connection.
type TLS struct {
	CertFile, KeyFile string
	CAFile            string // vouches for the other end
}

// Sentinel says how to find the primary, if Master is set.
type Sentinel struct {
	Master       string
	Addresses    []string
	Username     string
	PasswordFile string
}

// Redis says where Redis is and how heatsink uses it.
type Redis struct {
	URLs         []string
	Auth         Auth
	Username     string
	Password     string // from the environment; the file has no such setting
	PasswordFile string
	AWS          AWS
	TLS          TLS
	ServerName   string // that Redis's certificate must have
	Sentinel     Sentinel
	Timeout      time.Duration
	KeyPrefix    string
}

// Hotkey says what makes a key hot.
type Hotkey struct {
	Threshold int
	Bandwidth int
	Cooldown  time.Duration
	MaxKeys   int
}

// Cache bounds the cache.
type Cache struct {
	Size   int
	MaxAge time.Duration
}

// Pacing says when hot keys' commands wait, so that more of them share a round trip.
type Pacing struct {
	ShardCPU float64 // in percent of one core, or 0 for off
	MaxWait  time.Duration
}

// Buffer is for deferred increments.
type Buffer struct {
	Interval    time.Duration
	Journal     string // a directory, none, or empty if nothing may be deferred
	FsyncAlways bool
}

// JournalDir returns the journal's directory, if there is to be a journal.
func (b Buffer) JournalDir() (dir string, ok bool) {
	return b.Journal, b.Journal != "" && b.Journal != "none"
}

// Salt is for salted counters and split collections alike.
type Salt struct {
	RatePerPart  int
	MaxWidth     int
	FoldInterval time.Duration
	Cooldown     time.Duration
}

// Limits bounds what clients can make heatsink hold.
type Limits struct {
	Clients      int
	ClientMemory int
}

func defaults() *Config {
	return &Config{
		Listen: "127.0.0.1:6380",
		Admin:  "127.0.0.1:9380",
		Redis:  Redis{URLs: []string{"redis://127.0.0.1:6379"}, Timeout: 5 * time.Second, KeyPrefix: "heatsink:"},
		Hotkey: Hotkey{Threshold: 50, Bandwidth: 1 << 20, Cooldown: 10 * time.Second, MaxKeys: 4096},
		Cache:  Cache{Size: 64 << 20, MaxAge: time.Second},
		Pacing: Pacing{ShardCPU: 60, MaxWait: 20 * time.Millisecond},
		Buffer: Buffer{Interval: 100 * time.Millisecond},
		Salt:   Salt{RatePerPart: 5000, MaxWidth: 32, FoldInterval: time.Second, Cooldown: time.Minute},
		Limits: Limits{Clients: 20_000, ClientMemory: 192 << 20},
	}
}

// Flags are the values of the command line or the environment, which beat the
// file's. An empty one is unset.
type Flags struct {
	Listen, Admin, Mode, Journal, Fleet string
	Password                            string
	Redis, Cache, Salt, Defer           []string
}

// Load reads the file at path, if path isn't empty, and applies flags.
func Load(path string, flags Flags) (*Config, error) {
	var text []byte
	if path != "" {
		var err error
		text, err = os.ReadFile(path)
		if err != nil {
			return nil, fmt.Errorf("reading the configuration: %w", err)
		}
	}
	return Parse(path, text, flags)
}

// Parse is Load for text that is already in memory. Errors call it name.
func Parse(name string, text []byte, flags Flags) (*Config, error) {
	c := defaults()
	if err := errors.Join(c.readFile(name, text), c.applyFlags(flags)); err != nil {
		return nil, err
	}
	if err := c.check(); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *Config) applyFlags(flags Flags) error {
	var problems []error
	apply := func(flag string, to value, texts ...string) {
		texts = nonEmpty(texts)
		if len(texts) > 0 {
			if err := to.set(texts); err != nil {
				problems = append(problems, fmt.Errorf("--%s: %w", flag, err))
			}
		}
	}
	settings := c.settings()
	apply("listen", settings.find("listen"), flags.Listen)
	apply("admin", settings.find("admin"), flags.Admin)
	apply("mode", settings.find("mode"), flags.Mode)
	apply("fleet", settings.find("fleet"), flags.Fleet)
	apply("journal", settings.find("buffer.journal"), flags.Journal)
	apply("redis", settings.find("redis.url"), flags.Redis...)
	c.Redis.Password = flags.Password

	var first []rule
	for _, glob := range nonEmpty(flags.Cache) {
		first = append(first, rule{origin: "--cache", match: glob, sets: []string{"reads"}, policy: Policy{Reads: ReadsCached}}.compiled())
	}
	for _, glob := range nonEmpty(flags.Salt) {
		first = append(first, rule{origin: "--salt", match: glob, sets: []string{"salt"}, policy: Policy{Salt: SaltAuto}}.compiled())
	}
	for _, glob := range nonEmpty(flags.Defer) {
		first = append(first, rule{origin: "--defer", match: glob, sets: []string{"increments"}, policy: Policy{Increments: IncrementsDeferred}}.compiled())
	}
	c.rules = append(first, c.rules...)
	return errors.Join(problems...)
}

func nonEmpty(texts []string) []string {
	return slices.DeleteFunc(slices.Clone(texts), func(text string) bool { return text == "" })
}

// check finds the settings that are each valid but don't agree.
func (c *Config) check() error {
	var problems []error
	for _, r := range c.rules {
		if r.policy.Increments == IncrementsDeferred && c.Buffer.Journal == "" {
			problems = append(problems, fmt.Errorf("%s: deferring increments needs --journal or buffer.journal: a directory, "+
				"or none to accept that a crash loses up to buffer.interval of them", r.origin))
		}
		if r.policy.Limit.PerFleet && c.Fleet == "" {
			problems = append(problems, fmt.Errorf("%s: a limit per fleet needs --fleet or fleet", r.origin))
		}
		for i, width := range []int{r.policy.Salt, r.policy.Split} {
			if width > c.Salt.MaxWidth {
				problems = append(problems, fmt.Errorf("%s: %s: %d is above salt.max_width, which is %d", r.origin, []string{"salt", "split"}[i], width, c.Salt.MaxWidth))
			}
		}
	}
	problems = append(problems, c.checkAcks())
	problems = append(problems, c.checkTLS()...)
	if s := c.Redis.Sentinel; (s.Master == "") != (len(s.Addresses) == 0) {
		problems = append(problems, errors.New("redis.sentinel needs both master and addresses"))
	}
	problems = append(problems, c.Redis.checkAuth()...)
	return errors.Join(problems...)
}

// checkAcks tries each rule's glob as a key, which finds one that lies within another. Where two only cross, acks wins.
func (c *Config) checkAcks() error {
	for _, r := range c.rules {
		if d := c.decide([]byte(r.match)); d.againstAcks != nil {
			return fmt.Errorf("%s: a key can't be deferred, salted or split while it has acks (%s), since no one write would be there to confirm; "+
				"narrow a rule, or put one with acks: off first", d.againstAcks.origin, d.by[fieldAcks].origin)
		}
	}
	return nil
}

func (c *Config) checkTLS() (problems []error) {
	complainIf := func(wrong bool, problem string) {
		if wrong {
			problems = append(problems, errors.New(problem))
		}
	}
	r := c.Redis
	complainIf((c.TLS.CertFile == "") != (c.TLS.KeyFile == ""), "tls needs both cert_file and key_file")
	complainIf(c.TLS.CAFile != "" && c.TLS.CertFile == "", "tls.client_ca_file needs tls.cert_file and tls.key_file")
	complainIf((r.TLS.CertFile == "") != (r.TLS.KeyFile == ""), "redis.tls needs both cert_file and key_file, or neither")
	complainIf(!isTLS(r.URLs[0]) && (r.TLS != TLS{} || r.ServerName != ""), "redis.tls is set, so redis.url must begin rediss://")
	complainIf(slices.ContainsFunc(r.URLs, func(u string) bool { return isTLS(u) != isTLS(r.URLs[0]) }),
		"redis.url mixes rediss:// with other kinds; use TLS for all or none")
	return problems
}

func isTLS(url string) bool { return strings.HasPrefix(strings.ToLower(url), "rediss:") }
