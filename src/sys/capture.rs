//! Packets of this network namespace, which the kernel filters and leaves in a ring of shared
//! memory. Reading them takes no system call, and each has the time at which it passed.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use libc::{c_int, sock_filter, socklen_t, tpacket2_hdr};
use rustix::net::{AddressFamily, SocketFlags, SocketType, eth, socket_with};

/// A packet is cut to this, less 80 bytes of the kernel's own.
const FRAME_BYTES: usize = 1024;
const FRAMES: usize = 4096;
/// A multiple of every page size, so that the frames lie end to end.
const BLOCK_BYTES: usize = 64 * 1024;

pub struct Capture {
    socket: OwnedFd,
    ring: *mut u8,
    next: usize,
}

// SAFETY: the mapping belongs to this value alone, and to no thread.
unsafe impl Send for Capture {}

impl Capture {
    /// Listens on every link. `filter` is a classic BPF program, which sees a packet from its IP header on.
    pub fn open(filter: &[sock_filter]) -> io::Result<Self> {
        let socket =
            socket_with(AddressFamily::PACKET, SocketType::DGRAM, SocketFlags::CLOEXEC, Some(eth::ALL))?;
        let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
        set(&socket, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, &program)?;
        set(&socket, libc::SOL_PACKET, libc::PACKET_VERSION, &(libc::tpacket_versions::TPACKET_V2 as c_int))?;
        let layout = libc::tpacket_req {
            tp_block_size: BLOCK_BYTES as u32,
            tp_block_nr: (FRAMES * FRAME_BYTES / BLOCK_BYTES) as u32,
            tp_frame_size: FRAME_BYTES as u32,
            tp_frame_nr: FRAMES as u32,
        };
        set(&socket, libc::SOL_PACKET, libc::PACKET_RX_RING, &layout)?;
        let (anywhere, access) = (std::ptr::null_mut(), libc::PROT_READ | libc::PROT_WRITE);
        // SAFETY: the kernel chooses the place, so no memory in use is replaced.
        let ring = unsafe {
            libc::mmap(anywhere, FRAMES * FRAME_BYTES, access, libc::MAP_SHARED, socket.as_raw_fd(), 0)
        };
        if ring == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { socket, ring: ring.cast(), next: 0 })
    }

    /// Hands over each packet that is waiting, with its time since 1970.
    pub fn drain(&mut self, mut each: impl FnMut(Duration, &[u8])) {
        for _ in 0..FRAMES {
            let frame = self.ring.wrapping_add(self.next * FRAME_BYTES);
            // SAFETY: the frame lies in the mapping, is aligned, and begins with its status word.
            let status = unsafe { AtomicU32::from_ptr(frame.cast()) };
            if status.load(Ordering::Acquire) & libc::TP_STATUS_USER == 0 {
                return;
            }
            // SAFETY: that status means that the kernel has written the frame, which begins with this
            // header, and leaves it alone until it is handed back below.
            let (header, bytes) = unsafe {
                (frame.cast::<tpacket2_hdr>().read(), std::slice::from_raw_parts(frame, FRAME_BYTES))
            };
            let start = usize::from(header.tp_net);
            if let Some(packet) = bytes.get(start..start + header.tp_snaplen as usize) {
                each(Duration::new(header.tp_sec.into(), header.tp_nsec), packet);
            }
            status.store(libc::TP_STATUS_KERNEL, Ordering::Release);
            self.next = (self.next + 1) % FRAMES;
        }
    }

    /// Whether the ring has been too full for a packet since this was last asked.
    pub fn has_lost_packets(&mut self) -> bool {
        let mut counts = libc::tpacket_stats { tp_packets: 0, tp_drops: 0 };
        let mut size = size_of_val(&counts) as socklen_t;
        let (socket, place) = (self.socket.as_raw_fd(), (&raw mut counts).cast());
        // SAFETY: `size` is that of the value which `place` points to.
        let code =
            unsafe { libc::getsockopt(socket, libc::SOL_PACKET, libc::PACKET_STATISTICS, place, &mut size) };
        code != 0 || counts.tp_drops > 0
    }
}

impl Drop for Capture {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `open` made, and nothing borrows from it any more.
        unsafe { libc::munmap(self.ring.cast(), FRAMES * FRAME_BYTES) };
    }
}

fn set<T>(socket: &OwnedFd, level: c_int, option: c_int, value: &T) -> io::Result<()> {
    let (place, size) = (std::ptr::from_ref(value).cast(), size_of::<T>() as socklen_t);
    // SAFETY: `size` is that of `value`, and the kernel only reads.
    match unsafe { libc::setsockopt(socket.as_raw_fd(), level, option, place, size) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
