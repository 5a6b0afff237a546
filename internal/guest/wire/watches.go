package wire

import (
	"context"

	"github.com/sandlot-rl/sandlot/api"
)

// CRIU cannot dump an inotify instance that watches an overlay. So the node keeps a suspended
// guest's instances meanwhile, where they go on taking events.

// Descriptors are numbers of the guest's. As the reply to a Suspend that is on, they are its inotify instances.
type Descriptors struct{ FDs []int64 }

func (m *Descriptors) fields(c *codec) {
	if n := c.length(len(m.FDs)); n > api.MaxWatches {
		c.giveUp()
	} else if c.reading {
		m.FDs = make([]int64, n)
	}
	for i := range m.FDs {
		c.int(&m.FDs[i])
	}
}

// DropWatches has a suspended guest close its inotify instances.
type DropWatches struct{}

func (*DropWatches) op() op        { return opDropWatches }
func (*DropWatches) fields(*codec) {}

// ReturnWatches is answered by a started frame with the Descriptors of a new socket. The node sends
// the instances over that, in their order, and then an end over the stream.
type ReturnWatches struct{}

func (*ReturnWatches) op() op        { return opReturnWatches }
func (*ReturnWatches) fields(*codec) {}

// ReturnWatches has send pass the instances to the guest's socket of that number.
func (s *Session) ReturnWatches(ctx context.Context, send func(socket int) error) error {
	stream, err := s.Open(&ReturnWatches{})
	if err != nil {
		return err
	}
	defer stream.Close()
	var socket Descriptors
	if err := stream.expect(ctx, KindStarted, &socket); err != nil {
		return err
	}
	if len(socket.FDs) != 1 {
		return ErrProtocol
	}
	if err := send(int(socket.FDs[0])); err != nil {
		return err
	}
	if err := stream.Send(KindEnd, nil); err != nil {
		return err
	}
	return stream.expect(ctx, KindReply, nil)
}
