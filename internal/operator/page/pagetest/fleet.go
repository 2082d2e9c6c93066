package pagetest

import (
	"time"

	"github.com/heatsink/heatsink/internal/report"
)

// steered has keys that are hot only in sum, overrides, replica reads and a limit. Some of
// its text looks like markup.
func steered() Scene {
	o := Surge().Overview
	until := time.Date(2026, 1, 2, 4, 30, 0, 0, time.FixedZone("", 3600))
	o.HotKeys = 0
	o.Pending = 0
	o.Keys = o.Keys[3:]
	o.Load.Routes = map[string]float64{report.Replica.String(): 1200, report.Limited.String(): 350}
	o.Replicas = report.Replicas{Known: 3, Usable: 2, Fallbacks: 7}
	o.Fleet = &report.Fleet{
		Name: "shop", Sidecars: 400, Problem: "<i>timeout</i>",
		Overrides: []report.Override{
			{Rule: "lock:* reads=direct", Until: until},
			{Rule: "views:* increments=deferred", Until: until, Refused: "a deferred rule needs buffer.journal"},
		},
		HotKeys: []report.FleetKey{{Key: "flags", PerSecond: 8000}, {Key: "<b>menu</b>", DB: 2, PerSecond: 400, Withheld: "it seldom comes here"}},
	}
	return Scene{"steered", o, []string{
		"No key is hot in this sidecar, but flags is hot in sum at 8,000 a second.",
		"The exchange with the fleet is failing, so this sidecar carries on alone.",
	}}
}

// joining has yet to hear from its fleet, so its lists are null.
func joining() Scene {
	scene := idle()
	scene.Name = "joining"
	scene.Overview.Fleet = &report.Fleet{Name: "shop", Sidecars: 1}
	return scene
}
