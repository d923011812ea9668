// Package libraries runs redisatom on released libraries and on other clients.
// It is a module of its own, so that their dependencies reach no user.
package libraries
