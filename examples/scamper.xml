<mujoco model="scamper">
  <!-- A small robot that runs in a plane, on two legs with a hip and a knee each. -->
  <option timestep="0.005" integrator="implicitfast"/>
  <default>
    <geom type="capsule" size="0.025" contype="1" conaffinity="0"/>
    <default class="leg">
      <joint axis="0 1 0" range="-50 50" stiffness="6" damping="0.4" armature="0.01"/>
    </default>
    <motor ctrlrange="-1 1" gear="5"/>
  </default>
  <worldbody>
    <geom name="floor" type="plane" size="0 0 1" conaffinity="1"/>
    <body name="trunk" pos="0 0 0.3">
      <joint name="ahead" type="slide" axis="1 0 0"/>
      <joint name="up" type="slide" axis="0 0 1"/>
      <joint name="pitch" axis="0 1 0"/>
      <geom fromto="-0.22 0 0 0.22 0 0" size="0.04"/>
      <body name="front_thigh" pos="0.2 0 0" childclass="leg">
        <joint name="front_hip"/>
        <geom fromto="0 0 0 -0.05 0 -0.13"/>
        <body name="front_shin" pos="-0.05 0 -0.13">
          <joint name="front_knee"/>
          <geom fromto="0 0 0 0.06 0 -0.13"/>
        </body>
      </body>
      <body name="hind_thigh" pos="-0.2 0 0" childclass="leg">
        <joint name="hind_hip"/>
        <geom fromto="0 0 0 -0.05 0 -0.13"/>
        <body name="hind_shin" pos="-0.05 0 -0.13">
          <joint name="hind_knee"/>
          <geom fromto="0 0 0 0.06 0 -0.13"/>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <motor joint="front_hip"/>
    <motor joint="front_knee"/>
    <motor joint="hind_hip"/>
    <motor joint="hind_knee"/>
  </actuator>
</mujoco>
