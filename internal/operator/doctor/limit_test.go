package doctor

import (
	"testing"

	"github.com/heatsink/heatsink/internal/test/redistest"
)

func TestALimitIsShownAndDoesNothingWhileObserving(t *testing.T) {
	t.Parallel()
	redis := redistest.Start(t)
	examine(t, `{fleet: shop, rules: [{match: "a:*", limit: {rate: 5}}, {match: "b:*", limit: {rate: 9, per: fleet}}]}`, redis.URL()).
		says(`caps a:* to 5 commands a second for each sidecar; b:* to 9 commands a second for the whole of fleet "shop"`)
	examine(t, `{mode: observe, rules: [{match: "a:*", limit: {rate: 5}}, {match: "b:*", limit: {rate: 9}, mode: active}]}`, redis.URL()).
		finds("warn limit: nothing caps a:*")
	examine(t, `rules: [{match: "a:*", limit: {rate: 5}, mode: observe}]`, redis.URL()).finds("warn limit: nothing caps a:*")
}
