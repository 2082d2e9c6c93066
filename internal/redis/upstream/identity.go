package upstream

import (
	"github.com/heatsink/heatsink/internal/redis/command"
	"github.com/heatsink/heatsink/internal/redis/resp"
)

// Change is what AUTH, HELLO or SELECT does to a connection if Redis accepts it.
type Change struct {
	Identity Identity
	// SignsIn is set if the command has credentials.
	SignsIn bool
	// Name is the client's new name, or nil if the command sets none.
	Name []byte
}

// After returns the change that a command, of the right arity, makes to a connection with this identity.
func (identity Identity) After(spec *command.Spec, args [][]byte) Change {
	change := Change{Identity: identity}
	switch {
	case spec.Name == "select":
		db, _ := resp.ParseInt(args[1]) // Redis checks it
		change.Identity.DB = int(db)
	case spec.Name == "auth" && len(args) == 2:
		change.signIn(nil, args[1])
	case spec.Name == "auth":
		change.signIn(args[1], args[2])
	case len(args) > 1:
		change.hello(args[1], args[2:])
	}
	return change
}

func (c *Change) hello(protocol []byte, options [][]byte) {
	c.Identity.RESP3 = string(protocol) == "3"
	for len(options) >= 2 {
		if resp.Is(options[0], "auth") && len(options) >= 3 {
			c.signIn(options[1], options[2])
			options = options[3:]
		} else { // SETNAME
			c.Name = options[1]
			options = options[2:]
		}
	}
}

func (c *Change) signIn(username, password []byte) {
	c.Identity.Credentials = Credentials{Username: string(username), Password: string(password), Given: true}
	c.SignsIn = true
}
