// Package report keeps evidence outside Redis.
//
// Baseline pins a case to a small file under testdata. When a later run
// differs, it says what changed, whose that is to revalidate, and whether the
// behaviour changed with it.
//
// Render makes a Markdown matrix and an HTML page from the records that a test
// run leaves in the folder that REDISATOM_REPORT names. It needs no server.
package report
