package bus

import "context"

// Skim is Watch for a reader that needs only the few fields of Part, which costs far less.
func Skim[Part, Whole any](ctx context.Context, k *KV[Whole], each func(Entry[Part]), caughtUp func()) error {
	parts := &KV[Part]{bus: k.bus, name: k.name, kv: k.kv, overflow: overflow{bucket: k.overflow.bucket}, partial: true}
	return parts.Watch(ctx, each, caughtUp)
}
