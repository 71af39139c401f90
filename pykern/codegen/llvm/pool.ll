; Worker threads. They never touch the interpreter, so a launch from native code can wake them too.
;
; A job is cut into chunks. Its caller takes chunks from the front and workers take them from the back,
; so that in a run of similar jobs each core meets the same data again. The caller waits only for chunks
; that were taken, never for a worker to turn up. A caller that finds the pool busy works alone.
;
; $$relax, $$yield and $$milliseconds are filled in for the processor and the system.

%Job = type {ptr, i64, i64}     ; entry, units, threads
%Worker = type {ptr, i64}       ; a lock to sleep on, whether it sleeps

@workers = global ptr null, align 64
@worker_count = global i64 0
@busy = global i64 0, align 64
; Chunks that nobody has taken. Whoever lowers it from above zero owns some, which keeps the job in place.
@untaken = global i64 0, align 64
@helpings = internal global i64 1
@job = internal global ptr null, align 64
@chunks = internal global i64 0
@back = internal global i64 0
@unfinished = internal global i64 0, align 64
@failed = internal global i32 0
; The low half of the main thread's id, when it last looked for signals, and what a handler raised.
@main_thread = global i64 0, align 64
@looked = internal global i64 0
@raised.type = internal global ptr null
@raised.value = internal global ptr null
@raised.traceback = internal global ptr null

declare i64 @llvm.umin.i64(i64, i64)
declare i64 @llvm.smin.i64(i64, i64)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @PyThread_get_thread_ident()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_Fetch(ptr, ptr, ptr)
declare void @PyErr_Restore(ptr, ptr, ptr)
declare i32 @$yield()

$milliseconds

; Long kernels call this. On the main thread it runs Python's signal handlers, and gives -1 if one raised,
; which as an unsigned number outranks every other status.
; Another thread may hold the GIL for milliseconds, so it asks only ten times a second. It leaves the time at %when,
; unless that is null.
define internal i32 @watch(ptr %when) noinline {
start:
  %untimed = icmp eq ptr %when, null
  br i1 %untimed, label %who, label %time
time:
  %time.now = call i64 @milliseconds()
  store i64 %time.now, ptr %when
  br label %who
who:
  %thread = call i32 @PyThread_get_thread_ident()
  %wide = zext i32 %thread to i64
  %main = load i64, ptr @main_thread
  %is.main = icmp eq i64 %wide, %main
  br i1 %is.main, label %clock, label %onward
clock:
  %now = call i64 @milliseconds()
  %looked = load i64, ptr @looked
  %since = sub i64 %now, %looked
  %due = icmp uge i64 %since, 100
  br i1 %due, label %look, label %onward
look:
  store i64 %now, ptr @looked
  %gil = call i32 @PyGILState_Ensure()
  %outcome = call i32 @PyErr_CheckSignals()
  %calm = icmp eq i32 %outcome, 0
  br i1 %calm, label %release, label %keep
keep:
  call void @PyErr_Fetch(ptr @raised.type, ptr @raised.value, ptr @raised.traceback)
  br label %release
release:
  call void @PyGILState_Release(i32 %gil)
  %status = select i1 %calm, i32 0, i32 -1
  ret i32 %status
onward:
  ret i32 0
}

; The same for the shared job, whose threads all stop when one does.
define internal i32 @watch_together(ptr %when) noinline {
start:
  %failed = load atomic i32, ptr @failed monotonic, align 4
  %fine = icmp eq i32 %failed, 0
  br i1 %fine, label %look, label %done
look:
  %own = call i32 @watch(ptr %when)
  %calm = icmp eq i32 %own, 0
  br i1 %calm, label %done, label %tell
tell:
  atomicrmw umax ptr @failed, i32 %own monotonic
  br label %done
done:
  %status = phi i32 [%failed, %start], [0, %look], [%own, %tell]
  ret i32 %status
}

; With the GIL held, after a status of -1.
define void @reraise() {
  %type = load ptr, ptr @raised.type
  %value = load ptr, ptr @raised.value
  %traceback = load ptr, ptr @raised.traceback
  call void @PyErr_Restore(ptr %type, ptr %value, ptr %traceback)
  ret void
}

define internal i64 @first_unit(i64 %chunk, i64 %chunks, i64 %units) {
  %size = udiv i64 %units, %chunks
  %extra = urem i64 %units, %chunks
  %even = mul i64 %chunk, %size
  %longer = call i64 @llvm.umin.i64(i64 %chunk, i64 %extra)
  %first = add i64 %even, %longer
  ret i64 %first
}

define internal void @run_chunks(i64 %chunk, i64 %count) noinline {
  %failed = call i32 @watch_together(ptr null)
  %fine = icmp eq i32 %failed, 0
  br i1 %fine, label %work, label %finish
work:
  %job = load ptr, ptr @job
  %chunks = load i64, ptr @chunks
  %entry = load ptr, ptr %job
  %units.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %units = load i64, ptr %units.at
  %end = add i64 %chunk, %count
  %first = call i64 @first_unit(i64 %chunk, i64 %chunks, i64 %units)
  %stop = call i64 @first_unit(i64 %end, i64 %chunks, i64 %units)
  %status = call i32 %entry(ptr %job, i64 %first, i64 %stop, ptr @watch_together)
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %finish, label %fail
fail:
  atomicrmw umax ptr @failed, i32 %status monotonic
  br label %finish
finish:
  atomicrmw sub ptr @unfinished, i64 %count release
  ret void
}

; How many chunks this thread now owns: several while many are left, and single ones towards the end.
define internal i64 @take() {
  %seen = load atomic i64, ptr @untaken seq_cst, align 8
  %some = icmp sgt i64 %seen, 0
  br i1 %some, label %try, label %none
try:
  %helpings = load atomic i64, ptr @helpings monotonic, align 8
  %helping = udiv i64 %seen, %helpings
  %wanted = add i64 %helping, 1
  %before = atomicrmw sub ptr @untaken, i64 %wanted acquire
  %got = call i64 @llvm.smin.i64(i64 %before, i64 %wanted)
  ret i64 %got
none:
  ret i64 0
}

; A worker's life. It polls for about a tenth of a millisecond after its last chunk, then sleeps.
define void @serve(ptr %worker) {
start:
  %lock = load ptr, ptr %worker
  %sleeps = getelementptr %Worker, ptr %worker, i64 0, i32 1
  br label %poll
poll:
  %polls = phi i32 [0, %start], [0, %work], [%more, %idle], [0, %reconsider], [0, %sleep]
  %count = call i64 @take()
  %got = icmp sgt i64 %count, 0
  br i1 %got, label %work, label %idle
work:
  %after = atomicrmw sub ptr @back, i64 %count monotonic
  %chunk = sub i64 %after, %count
  call void @run_chunks(i64 %chunk, i64 %count)
  br label %poll
idle:
  $relax
  %more = add i32 %polls, 1
  %patient = icmp ult i32 %more, 4096
  br i1 %patient, label %poll, label %announce
announce:
  store atomic i64 1, ptr %sleeps seq_cst, align 8
  %late = load atomic i64, ptr @untaken seq_cst, align 8
  %missed = icmp sgt i64 %late, 0
  br i1 %missed, label %reconsider, label %sleep
reconsider:
  ; If a caller saw the announcement first, it has released the lock, which must be taken again.
  %still = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %unseen = icmp ne i64 %still, 0
  br i1 %unseen, label %poll, label %sleep
sleep:
  call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %poll
}

define internal void @wake(i64 %count) {
start:
  %workers = load ptr, ptr @workers
  br label %look
look:
  %number = phi i64 [0, %start], [%next, %onward]
  %worker = getelementptr %Worker, ptr %workers, i64 %number
  %sleeps = getelementptr %Worker, ptr %worker, i64 0, i32 1
  %slept = atomicrmw xchg ptr %sleeps, i64 0 seq_cst
  %asleep = icmp ne i64 %slept, 0
  br i1 %asleep, label %rouse, label %onward
rouse:
  %lock = load ptr, ptr %worker
  call void @PyThread_release_lock(ptr %lock)
  br label %onward
onward:
  %next = add i64 %number, 1
  %again = icmp ult i64 %next, %count
  br i1 %again, label %look, label %done
done:
  ret void
}

; Runs a job to its end. Gives 0, or 1 if it ran out of memory, or -1 if a signal's handler raised,
; or else the position of a fault's record.
define i32 @run(ptr %job) noinline {
start:
  %units.at = getelementptr %Job, ptr %job, i64 0, i32 1
  %units = load i64, ptr %units.at
  %threads.at = getelementptr %Job, ptr %job, i64 0, i32 2
  %wanted = load i64, ptr %threads.at
  %worker.count = load atomic i64, ptr @worker_count acquire, align 8
  %available = add i64 %worker.count, 1
  %useful = call i64 @llvm.smin.i64(i64 %wanted, i64 %units)
  %threads = call i64 @llvm.smin.i64(i64 %useful, i64 %available)
  %several = icmp sgt i64 %threads, 1
  br i1 %several, label %claim, label %alone
claim:
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %free = icmp eq i64 %was.busy, 0
  br i1 %free, label %publish, label %alone
alone:
  %empty = icmp slt i64 %units, 1
  br i1 %empty, label %nothing, label %whole
nothing:
  ret i32 0
whole:
  %entry = load ptr, ptr %job
  %status = call i32 %entry(ptr %job, i64 0, i64 %units, ptr @watch)
  ret i32 %status
publish:
  ; Enough chunks to even out uneven work, and none too small to be worth taking.
  %plenty = mul i64 %threads, 32
  %chunks = call i64 @llvm.smin.i64(i64 %plenty, i64 %useful)
  %helpings = mul i64 %threads, 3
  store atomic i64 %helpings, ptr @helpings monotonic, align 8
  store ptr %job, ptr @job
  store i64 %chunks, ptr @chunks
  store atomic i64 %chunks, ptr @back monotonic, align 8
  store atomic i64 %chunks, ptr @unfinished monotonic, align 8
  store atomic i32 0, ptr @failed monotonic, align 4
  store atomic i64 %chunks, ptr @untaken seq_cst, align 8
  %helpers = sub i64 %threads, 1
  call void @wake(i64 %helpers)
  br label %next
next:
  %front = phi i64 [0, %publish], [%following, %work]
  %count = call i64 @take()
  %got = icmp sgt i64 %count, 0
  br i1 %got, label %work, label %wait
work:
  call void @run_chunks(i64 %front, i64 %count)
  %following = add i64 %front, %count
  br label %next
wait:
  %polls = phi i64 [0, %next], [%more, %idle], [%more, %give.way]
  %left = load atomic i64, ptr @unfinished acquire, align 8
  %finished = icmp eq i64 %left, 0
  br i1 %finished, label %done, label %idle
idle:
  $relax
  %more = add i64 %polls, 1
  %patient = icmp ult i64 %more, 1024
  br i1 %patient, label %wait, label %give.way
give.way:
  ; The worker may be waiting for this very core.
  call i32 @$yield()
  call i32 @watch_together(ptr null)
  br label %wait
done:
  %outcome = load atomic i32, ptr @failed monotonic, align 4
  store atomic i64 0, ptr @busy release, align 8
  ret i32 %outcome
}

; Runs a list of jobs that ends with a null, stopping at the first that fails.
define i32 @run_all(ptr %jobs) {
start:
  br label %next
next:
  %at = phi ptr [%jobs, %start], [%following, %work]
  %job = load ptr, ptr %at
  %ended = icmp eq ptr %job, null
  br i1 %ended, label %done, label %work
work:
  %status = call i32 @run(ptr %job)
  %following = getelementptr ptr, ptr %at, i64 1
  %ok = icmp eq i32 %status, 0
  br i1 %ok, label %next, label %done
done:
  %outcome = phi i32 [0, %next], [%status, %work]
  ret i32 %outcome
}
