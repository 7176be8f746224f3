package enginemodel

// edge leads to a child. Only the root's edges name a partition.
type edge struct {
	partition string
	token     uint64
}

// children are a node's, by edge. Most nodes never have two at once, and so
// need no map.
type children struct {
	one    *node
	others map[edge]*node
}

func (c *children) empty() bool { return c.one == nil && len(c.others) == 0 }

func (c *children) get(e edge) *node {
	if c.one != nil && c.one.edge == e {
		return c.one
	}
	if len(c.others) == 0 {
		return nil
	}
	return c.others[e]
}

func (c *children) add(n *node) {
	switch {
	case c.one == nil:
		c.one = n
	case c.others == nil:
		c.others = map[edge]*node{n.edge: n}
	default:
		c.others[n.edge] = n
	}
}

func (c *children) remove(n *node) {
	if c.one == n {
		c.one = nil
	} else {
		delete(c.others, n.edge)
	}
}
