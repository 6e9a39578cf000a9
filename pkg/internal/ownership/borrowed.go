package ownership

// BorrowedPrefix and an address's ID make the annotation of the Node to which we attached an address that is not ours.
// Its value names the borrower.
const BorrowedPrefix = "borrowed.k8s.oxide/"
