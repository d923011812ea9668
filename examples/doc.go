// Package examples holds tests that an application team can copy.
package examples
