package upstream

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/heatsink/heatsink/config"
	"github.com/heatsink/heatsink/internal/redis/awsiam"
)

// ownUser is heatsink's own user. Its password may be replaced at any time, in the password file or by
// a new IAM token, and some services hang up on a connection that doesn't then sign in again.
//
//  1. A new connection uses the newest password, unless that can't be read or a primary has
//     refused it. Then it uses the settled one.
//  2. A password becomes the settled one once the primaries have accepted it; see rotation.go.
//     The first is settled from the start.
//  3. Live connections sign in again only with a settled password; see keepSignedIn, and for
//     go-redis Subscribe.
type ownUser struct {
	username     string
	password     string         // from redis.url or the environment
	passwordFile string         // or empty
	signer       *awsiam.Signer // or nil

	settled atomic.Pointer[Credentials]
	refused atomic.Pointer[Credentials] // or nil

	mu        sync.Mutex
	followers map[*follower]struct{} // at most one for each of heatsink's own connections
}

// follower is told of each newly settled password. It mustn't block.
type follower func(Credentials)

// openOwnUser fails unless it can get a password now. inURL is what redis.url holds.
func openOwnUser(ctx context.Context, settings config.Redis, inURL Credentials) (*ownUser, error) {
	u := &ownUser{
		username: cmp.Or(inURL.Username, settings.Username), password: cmp.Or(inURL.Password, settings.Password), passwordFile: settings.PasswordFile,
		followers: map[*follower]struct{}{},
	}
	if settings.Auth == config.AuthAWSIAM {
		signer, err := awsiam.Open(ctx, settings.AWS, u.username)
		if err != nil {
			return nil, err
		}
		u.signer = signer
	}
	first, err := u.newest()
	if err != nil {
		return nil, err
	}
	u.settled.Store(&first)
	return u, nil
}

// rotates reports whether the password can change.
func (u *ownUser) rotates() bool { return u.passwordFile != "" || u.signer != nil }

func (u *ownUser) newest() (Credentials, error) {
	if u.signer != nil {
		return Credentials{Username: u.username, Password: u.signer.Token(), Given: true}, nil
	}
	inFile, err := readPassword("redis.password_file", u.passwordFile)
	password := cmp.Or(inFile, u.password)
	return Credentials{Username: u.username, Password: password, Given: u.username != "" || password != ""}, err
}

// credentials returns those for a new connection.
func (u *ownUser) credentials() Credentials {
	newest, err := u.newest()
	refused := u.refused.Load()
	if err != nil || refused != nil && *refused == newest {
		return *u.settled.Load()
	}
	return newest
}

// settle has live connections sign in with credentials that Redis has accepted.
func (u *ownUser) settle(accepted Credentials) {
	u.settled.Store(&accepted)
	u.mu.Lock()
	followers := slices.Collect(maps.Keys(u.followers))
	u.mu.Unlock()
	for _, tell := range followers {
		(*tell)(accepted)
	}
}

// follow calls f with each password that is settled, until stop is called.
func (u *ownUser) follow(f follower) (stop func()) {
	u.mu.Lock()
	defer u.mu.Unlock()
	u.followers[&f] = struct{}{}
	return func() {
		u.mu.Lock()
		defer u.mu.Unlock()
		delete(u.followers, &f)
	}
}

// keepSignedIn presents each settled password on an established connection, until stop is called.
func (u *ownUser) keepSignedIn(c *conn) (stop func()) {
	stop = u.follow(c.renew)
	// One may have been settled during the handshake. But if there is a newer one still,
	// the connection probably has that, and mustn't go back.
	settled := *u.settled.Load()
	if settled.Given && settled == u.credentials() {
		c.renew(settled)
	}
	return stop
}

func readPassword(setting, path string) (string, error) {
	if path == "" {
		return "", nil
	}
	text, err := os.ReadFile(path)
	if err != nil {
		return "", fmt.Errorf("reading %s: %w", setting, err)
	}
	return strings.TrimRight(strings.TrimPrefix(string(text), "\uFEFF"), "\r\n"), nil
}
