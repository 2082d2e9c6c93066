package hotkey

// WithRandom returns options that sample by a seeded source.
func WithRandom[S any](options Options[S], random func() uint32) Options[S] {
	options.random = random
	return options
}

// Thinning returns how many commands are skipped for each that is sampled.
func (d *Detector[S]) Thinning() uint32 { return d.thinning.Load() }
