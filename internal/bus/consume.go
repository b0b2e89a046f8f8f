package bus

import "context"

// Handler takes a batch. It says commit when it will never need that batch or any before it again.
type Handler func(context.Context, *Batch) (commit bool, err error)

// Consume gives every batch to a handler, in one process at a time, until ctx ends. After a crash or an
// error, start makes another handler, which is given all since the last commit under that name.
func (c *Cluster) Consume(ctx context.Context, name string, start func() Handler) {
	key := name + " of " + c.name
	c.bus.Hold(ctx, key, func(ctx context.Context, lease *Lease) error {
		saved, err := OpenKV[Positions](ctx, c.bus, Bucket{Name: "positions"})
		if err != nil {
			return err
		}
		from, err := saved.Once(ctx, key, nil)
		if err != nil {
			return err
		}
		reader, err := c.NewReader(ctx, from)
		if err != nil {
			return err
		}
		for handle := start(); ; {
			batch, err := reader.Read(ctx)
			if err != nil {
				return err
			}
			commit, err := handle(ctx, batch)
			if err == nil && commit {
				err = saved.Put(lease.Guard(ctx), key, reader.Positions())
			}
			if err != nil {
				return err
			}
		}
	})
}
