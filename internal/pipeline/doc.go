// Package pipeline is the contract between a client's connection and whatever handles its commands.
//
// An [Op] is a command, or a whole transaction, that is being routed. Whoever takes it either
// answers it at once, or gives it a [Call], which holds its place in the connection's [Queue]
// until the reply comes. The queue writes the replies in the order of the commands.
//
// Some routes can take effect after a later command of the same client. A call that takes one
// raises a [Hazard], and a later command that mustn't overtake it asks the queue's scoreboard
// whether one is still pending.
//
// Unless it says otherwise, a method is only for the connection's own goroutine.
package pipeline
