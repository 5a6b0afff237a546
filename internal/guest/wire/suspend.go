package wire

// Suspend stops the guest's own writes and its commands' timeouts, or lets them go on.
type Suspend struct {
	On bool
	SetDeadline
}

func (*Suspend) op() op { return opSuspend }
func (m *Suspend) fields(c *codec) {
	c.bool(&m.On)
	m.SetDeadline.fields(c)
}

// Branch is Start for a guest that was restored from a snapshot, whose source may live on.
type Branch struct {
	// Salt changes the keys of the background processes. The other commands lose theirs.
	Salt string
	Start
}

func (*Branch) op() op { return opBranch }
func (m *Branch) fields(c *codec) {
	c.string(&m.Salt)
	m.Start.fields(c)
}

// Secrets asks for those of Start, which a node keeps only in memory. It is also the reply.
type Secrets struct{ Env []string }

func (*Secrets) op() op            { return opSecrets }
func (m *Secrets) fields(c *codec) { c.strings(&m.Env) }

// Channel asks for the inode of the guest's end of the connection, which a dump must leave out. It is also the reply.
type Channel struct{ Inode int64 }

func (*Channel) op() op            { return opChannel }
func (m *Channel) fields(c *codec) { c.int(&m.Inode) }
