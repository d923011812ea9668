// Package redisatom tests Lua scripts, MULTI blocks and pipelines on a real,
// disposable Redis. Redis never undoes a failed script or transaction, and a
// lost reply makes the client run it again; these packages say which writes
// stayed, whether the caller was told the truth, and what to do next.
//
//   - fixture gives a test a server, seeds it, and runs an operation on it.
//   - fixture/fault lists what can go wrong meanwhile.
//   - probe holds values, snapshots, diffs and evidence.
//   - verdict judges evidence: ACCEPT, REPAIR, HOLD or RECONCILE.
//   - verdict/explore finds faults and races from one healthy run.
//   - verdict/report pins baselines and renders reports.
package redisatom
