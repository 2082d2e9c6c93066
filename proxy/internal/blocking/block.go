// Package blocking runs the commands that may wait for any time: BLPOP and its kin, and WAIT.
// Each goes on the client's private connections, and its later commands wait for it.
package blocking

import (
	"github.com/heatsink/heatsink/internal/pipeline"
	"github.com/heatsink/heatsink/internal/report"
)

// Block runs BLPOP or its kin.
func Block(c *pipeline.Conn, op *pipeline.Op) {
	c.Barrier()
	if op.SpansSlots(c.Redis) {
		c.Answer(report.Local, pipeline.ReplyCrossSlot)
		return
	}
	call, err := c.Dispatcher.Prepare(op)
	if err != nil {
		c.Fail(err)
		return
	}
	private := c.Session.Private()
	call.Request.Blocks = true
	c.Suspend(call, private)
	private.Send(&call.Request)
}
