package pagetest

import "github.com/heatsink/heatsink/internal/report"

// Diagnosed has a finding of each severity: one with a rule, one with places, and one
// whose subject looks like markup.
func Diagnosed() Scene {
	scene := Surge()
	scene.Name = "diagnosed"
	scene.Overview.Findings = []report.Finding{{
		Code: "hot_key", Severity: report.Critical, Subject: "views:home",
		Summary: "It takes 62% of its shard's commands: 1200 a second, of which 100% write.",
		Fix: report.Fix{
			Advice: "Defer its increments, if nothing depends on their replies.",
			Rule:   "rules:\n  - match: \"views:*\"\n    increments: deferred\n", SavesPerSecond: 1190,
			Price:     "Replies are estimates, and Redis is up to 100ms behind.",
			Otherwise: &report.Fix{Advice: "Salt it.", Rule: "rules: [{match: views, salt: 3}]\n"},
		},
	}, {
		Code: "dense_cell", Severity: report.Warning, Subject: "cell:*",
		Summary: "dr5ru has 40 times the mean load of the other 212 cells seen.",
		Blame: []report.Culprit{
			{Name: "dr5ru", Share: 0.16, Place: &report.Place{Latitude: 40.7593, Longitude: -73.9819}},
			{Name: "slot 5460", Share: 0.04},
		},
		Fix: report.Fix{Advice: "Use a longer geohash."},
	}, {
		Code: "big_value", Severity: report.Info, Subject: "<b>menu</b>",
		Summary: "At 90 KB for each command it takes 9.0 MB a second.",
		Fix:     report.Fix{Advice: "Make it smaller."},
	}}
	return scene
}
