package config

import "github.com/heatsink/heatsink/hotkey"

// Detection returns the settings and rules by which keys turn hot.
func (c *Config) Detection() hotkey.Settings {
	return hotkey.Settings{
		Threshold: c.Hotkey.Threshold, Bandwidth: c.Hotkey.Bandwidth, Cooldown: c.Hotkey.Cooldown, MaxKeys: c.Hotkey.MaxKeys,
		Pinned: c.Pinned(), LowestThreshold: c.LowestThreshold(),
		Rule: func(name string, hotInFleet bool) (threshold int, pinned bool) {
			policy := c.PolicyFor([]byte(name))
			if hotInFleet && policy.RelievesTrickle() {
				return min(policy.Threshold, FavouredThreshold), policy.Pin
			}
			return policy.Threshold, policy.Pin
		},
	}
}
