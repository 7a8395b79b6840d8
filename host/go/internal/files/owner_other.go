//go:build !unix

package files

import "os"

// Windows keeps a user's own folders private by their access lists.
func isOurs(os.FileInfo) bool { return true }
