// Package corepatch is every place where we bend Karpenter's core.
//
// The core was written for clouds, which are never full. Some of its habits are harmless there, but on a rack they
// stall a roll for good or flood the API server, and it has no setting for them. Each patch relies on something that
// the core does not promise, so each is a risk at the next upgrade. The rules:
//
//   - Add a patch only where a user would otherwise be harmed. One for speed must save 5% of time or memory at 500 nodes.
//   - Open it with the core's habit, and name the code that has it.
//   - Give it a test that runs that very code, so that it fails when an upgrade makes the patch miss. Where you can,
//     run the code without the patch too: the test then also says when the patch has become needless.
//   - List it in docs/architecture.md.
package corepatch
