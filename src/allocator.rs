//! Makes glibc's allocator give memory back to the system.
//!
//! By default, once it has freed a block of up to 32 MiB, it keeps blocks of that size in each thread's arena. Every
//! thread that has checked a password would then hold on to 19 MiB.

#![allow(unsafe_code)]

#[cfg(target_env = "gnu")]
pub fn return_large_blocks() {
    const LARGE_BYTES: i32 = 4 << 20;
    // SAFETY: these only set numbers, and no other thread is running yet.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, LARGE_BYTES);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 * LARGE_BYTES);
    }
}

#[cfg(not(target_env = "gnu"))]
pub fn return_large_blocks() {}

/// Returns free pages to the system now and then. Each thread's arena keeps the free pages between its blocks, and
/// every snapshot may be built on another thread.
pub async fn return_free_pages() {
    #[cfg(target_env = "gnu")]
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(10)).await;
        // SAFETY: it takes the allocator's locks, and touches only what is free.
        let _ = tokio::task::spawn_blocking(|| unsafe { libc::malloc_trim(0) }).await;
    }
}
