; The pool of worker threads. One job runs at a time, and its caller is worker 0.
;
; A worker joins a job while it is open. The caller closes it when no unit is left to take, and waits only for those
; that joined, so a worker that is asleep or descheduled holds nobody up.

; From the top: 32 bits count jobs, 16 give the job's workers, 1 says that it is open, 15 count those inside.
@state = internal global i64 0, align 128
; The function, its arguments, its last argument, the units in a chunk, and the workers.
@job = internal global {ptr, ptr, i64, i64, i64} zeroinitializer, align 128
; For each worker: the next and the end of its own share of the units, whether it sleeps, and the lock it sleeps on.
; A worker that has done its share helps with the others'.
%worker = type {i64, i64, i64, ptr, [96 x i8]}
@workers = internal global [1024 x %worker] zeroinitializer, align 128

; Set after Ctrl-C, to end the running kernel. See `stopping.py`.
@stop = internal global i32 0, align 128
; The host's function that starts to print the full output.
@drain = internal global ptr null

declare i32 @acquire_lock(ptr, i32)
declare void @release_lock(ptr)
declare i32 @yield_thread()

define internal void @relax(i64 %spins) alwaysinline {
  %phase = and i64 %spins, 511
  %due = icmp eq i64 %phase, 511
  br i1 %due, label %yield, label %pause
yield:
  call i32 @yield_thread()
  ret void
pause:
  PAUSE
  ret void
}

define ptr @lanewise_stop_flag() {
  ret ptr @stop
}

define void @lanewise_pause() {
  call i32 @yield_thread()
  ret void
}

define void @lanewise_set_drain(ptr %function) {
  store ptr %function, ptr @drain
  ret void
}

define void @lanewise_drain() {
  %function = load ptr, ptr @drain
  call void %function()
  ret void
}

define void @lanewise_run(ptr %function, ptr %args, i64 %units, i64 %count, i64 %extra) {
start:
  %pieces = mul i64 %count, 16
  %piece = udiv i64 %units, %pieces
  %alone = icmp eq i64 %count, 1
  %small = call i64 @llvm.umax(i64 %piece, i64 1)
  %chunk = select i1 %alone, i64 %units, i64 %small
  %j0 = insertvalue {ptr, ptr, i64, i64, i64} poison, ptr %function, 0
  %j1 = insertvalue {ptr, ptr, i64, i64, i64} %j0, ptr %args, 1
  %j2 = insertvalue {ptr, ptr, i64, i64, i64} %j1, i64 %extra, 2
  %j3 = insertvalue {ptr, ptr, i64, i64, i64} %j2, i64 %chunk, 3
  %j4 = insertvalue {ptr, ptr, i64, i64, i64} %j3, i64 %count, 4
  store {ptr, ptr, i64, i64, i64} %j4, ptr @job
  %most = add i64 %count, -1
  %rounded = add i64 %units, %most
  %share = udiv i64 %rounded, %count
  br label %deal
deal:
  %dealt = phi i64 [0, %start], [%dealt.next, %deal]
  %begin = mul i64 %dealt, %share
  %past = add i64 %begin, %share
  %end = call i64 @llvm.umin(i64 %past, i64 %units)
  %begin.at = getelementptr %worker, ptr @workers, i64 %dealt, i32 0
  %end.at = getelementptr %worker, ptr @workers, i64 %dealt, i32 1
  store i64 %begin, ptr %begin.at
  store i64 %end, ptr %end.at
  %dealt.next = add i64 %dealt, 1
  %more = icmp ult i64 %dealt.next, %count
  br i1 %more, label %deal, label %choose
choose:
  br i1 %alone, label %serial, label %open
serial:
  call void %function(ptr %args, i64 0, i64 %extra)
  ret void
open:
  %old = load atomic i64, ptr @state monotonic, align 8
  %filled = or i64 %old, 4294967295
  %counted = shl i64 %count, 16
  %marked = add i64 %counted, 32769
  %opened = add i64 %filled, %marked
  store atomic i64 %opened, ptr @state seq_cst, align 8
  br label %look
look:
  %other = phi i64 [1, %open], [%other.next, %looked]
  %sleeps.at = getelementptr %worker, ptr @workers, i64 %other, i32 2
  %sleeps = atomicrmw xchg ptr %sleeps.at, i64 0 seq_cst
  %is.asleep = icmp ne i64 %sleeps, 0
  br i1 %is.asleep, label %wake, label %looked
wake:
  %lock.at = getelementptr %worker, ptr @workers, i64 %other, i32 3
  %lock = load ptr, ptr %lock.at
  call void @release_lock(ptr %lock)
  br label %looked
looked:
  %other.next = add i64 %other, 1
  %others = icmp ult i64 %other.next, %count
  br i1 %others, label %look, label %work
work:
  call void %function(ptr %args, i64 0, i64 %extra)
  atomicrmw and ptr @state, i64 -32769 seq_cst
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%spins.next, %spin]
  %now = load atomic i64, ptr @state acquire, align 8
  %inside = and i64 %now, 32767
  %busy = icmp ne i64 %inside, 0
  br i1 %busy, label %spin, label %done
spin:
  call void @relax(i64 %spins)
  %spins.next = add i64 %spins, 1
  br label %wait
done:
  ret void
}

; Calls the launch function of each record: the function, the record's size, and the arguments. A null ends the table.
define void @lanewise_run_all(ptr %table) {
start:
  br label %look
look:
  %record = phi ptr [%table, %start], [%record.next, %launch]
  %function = load ptr, ptr %record, align 1
  %ended = icmp eq ptr %function, null
  br i1 %ended, label %done, label %launch
launch:
  %size.at = getelementptr i64, ptr %record, i64 1
  %args = getelementptr i64, ptr %record, i64 2
  %size = load i64, ptr %size.at, align 1
  call void %function(ptr %args)
  %record.next = getelementptr i8, ptr %record, i64 %size
  br label %look
done:
  ret void
}

; The next units for this worker, as begin and end. They are equal when none is left.
define {i64, i64} @lanewise_next(i64 %me) {
start:
  %job = load {ptr, ptr, i64, i64, i64}, ptr @job
  %chunk = extractvalue {ptr, ptr, i64, i64, i64} %job, 3
  %count = extractvalue {ptr, ptr, i64, i64, i64} %job, 4
  br label %look
look:
  %owner = phi i64 [%me, %start], [%owner.next, %empty]
  %next.at = getelementptr %worker, ptr @workers, i64 %owner, i32 0
  %end.at = getelementptr %worker, ptr @workers, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  %seen = load atomic i64, ptr %next.at monotonic, align 8
  %some = icmp ult i64 %seen, %end
  br i1 %some, label %take, label %empty
take:
  %begin = atomicrmw add ptr %next.at, i64 %chunk monotonic
  %got = icmp ult i64 %begin, %end
  br i1 %got, label %found, label %empty
found:
  %past = add i64 %begin, %chunk
  %stop = call i64 @llvm.umin(i64 %past, i64 %end)
  %first = insertvalue {i64, i64} poison, i64 %begin, 0
  %both = insertvalue {i64, i64} %first, i64 %stop, 1
  ret {i64, i64} %both
empty:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %count
  %owner.next = select i1 %wraps, i64 0, i64 %following
  %round = icmp eq i64 %owner.next, %me
  br i1 %round, label %none, label %look
none:
  ret {i64, i64} zeroinitializer
}

; Before a worker's thread starts. After a fork, this also forgets that its predecessor slept.
define void @lanewise_enrol(i64 %me, ptr %lock) {
  %sleeps.at = getelementptr %worker, ptr @workers, i64 %me, i32 2
  %lock.at = getelementptr %worker, ptr @workers, i64 %me, i32 3
  store i64 0, ptr %sleeps.at
  store ptr %lock, ptr %lock.at
  ret void
}

define void @lanewise_work(i64 %me) {
start:
  %sleeps.at = getelementptr %worker, ptr @workers, i64 %me, i32 2
  %lock.at = getelementptr %worker, ptr @workers, i64 %me, i32 3
  %lock = load ptr, ptr %lock.at
  br label %watch
watch:
  %spins = phi i64 [0, %start], [%spins.next, %spin], [%spins, %join], [0, %work], [0, %doze], [0, %sleep], [0, %rouse]
  %last = phi i64 [0, %start], [%last, %spin], [%last, %join], [%number, %work], [%last, %doze], [%last, %sleep], [%last, %rouse]
  %seen = load atomic i64, ptr @state monotonic, align 8
  %number = lshr i64 %seen, 32
  %is.new = icmp ne i64 %number, %last
  %open = and i64 %seen, 32768
  %is.open = icmp ne i64 %open, 0
  %upper = lshr i64 %seen, 16
  %count = and i64 %upper, 65535
  %is.mine = icmp ult i64 %me, %count
  %is.fresh = and i1 %is.new, %is.open
  %wanted = and i1 %is.fresh, %is.mine
  br i1 %wanted, label %join, label %idle
join:
  %joined = add i64 %seen, 1
  %swap = cmpxchg ptr @state, i64 %seen, i64 %joined acquire monotonic
  %won = extractvalue {i64, i1} %swap, 1
  br i1 %won, label %work, label %watch
work:
  %job = load {ptr, ptr, i64, i64, i64}, ptr @job
  %function = extractvalue {ptr, ptr, i64, i64, i64} %job, 0
  %args = extractvalue {ptr, ptr, i64, i64, i64} %job, 1
  %extra = extractvalue {ptr, ptr, i64, i64, i64} %job, 2
  call void %function(ptr %args, i64 %me, i64 %extra)
  atomicrmw sub ptr @state, i64 1 release
  br label %watch
idle:
  %tired = icmp ugt i64 %spins, 6000
  br i1 %tired, label %drowse, label %spin
spin:
  call void @relax(i64 %spins)
  %spins.next = add i64 %spins, 1
  br label %watch
drowse:
  store atomic i64 1, ptr %sleeps.at seq_cst, align 8
  %again = load atomic i64, ptr @state seq_cst, align 8
  %same = icmp eq i64 %again, %seen
  br i1 %same, label %sleep, label %doze
doze:
  ; If the caller has cleared the flag first, it releases the lock, and that has to be consumed.
  %flag = atomicrmw xchg ptr %sleeps.at, i64 0 seq_cst
  %untouched = icmp ne i64 %flag, 0
  br i1 %untouched, label %watch, label %rouse
rouse:
  call i32 @acquire_lock(ptr %lock, i32 1)
  br label %watch
sleep:
  call i32 @acquire_lock(ptr %lock, i32 1)
  br label %watch
}

; A thread that launches for those whose stack is too small: its two locks, a function, and that one's arguments.
%stand.in = type {ptr, ptr, ptr, ptr}

; No signal ends the wait, so the launch is over when this returns, as it is after a direct call.
define void @lanewise_hand_over(ptr %record, ptr %function, ptr %args) {
  %old = load %stand.in, ptr %record
  %with.function = insertvalue %stand.in %old, ptr %function, 2
  %new = insertvalue %stand.in %with.function, ptr %args, 3
  store %stand.in %new, ptr %record
  %begun = extractvalue %stand.in %old, 0
  %ended = extractvalue %stand.in %old, 1
  call void @release_lock(ptr %begun)
  call i32 @acquire_lock(ptr %ended, i32 1)
  ret void
}

define void @lanewise_stand_in(ptr %record) {
start:
  %begun = load ptr, ptr %record
  br label %wait
wait:
  call i32 @acquire_lock(ptr %begun, i32 1)
  %launch = load %stand.in, ptr %record
  %ended = extractvalue %stand.in %launch, 1
  %function = extractvalue %stand.in %launch, 2
  %args = extractvalue %stand.in %launch, 3
  call void %function(ptr %args)
  call void @release_lock(ptr %ended)
  br label %wait
}
